"""Operators that work element by element, and those that fill a tensor."""

import math
import operator
from collections.abc import Callable
from functools import partial

from compiler import scalars
from compiler.aten.table import Result, promoted, translates
from compiler.graph import Tensor
from compiler.graph.operators import activations
from compiler.graph.operators.elementwise import cast, divide, pointwise, truncated_remainder
from compiler.graph.operators.trigonometry import TRIGONOMETRIC
from compiler.graph.operators.views import expand
from compiler.graph.tensors import define
from compiler.ir.dtypes import DType
from compiler.ir.sizes import varies
from compiler.scalars import Operand, Scalar, atan2, exp, expm1, literal, log, log1p, maximum, minimum, where

Value = Tensor | float


def _arithmetic(formula: Callable[..., Scalar], result: Result, *operands: Value) -> Tensor:
    """The operands are first promoted to the result's type."""
    typed = [promoted(x, result.dtype) if isinstance(x, Tensor) else _number(x) for x in operands]
    return pointwise(formula, *typed, dtype=result.dtype)


def _test(formula: Callable[..., Scalar], _: Result, *operands: Value) -> Tensor:
    """As in PyTorch, a float with no axes takes the type of one that has some."""
    floats = [x.dtype for x in operands if isinstance(x, Tensor) and x.rank and x.dtype.is_float]
    typed = [promoted(x, floats[0]) if isinstance(x, Tensor) and floats and not x.rank else x for x in operands]
    return pointwise(formula, *(x if isinstance(x, Tensor) else _number(x) for x in typed), dtype=DType.bool)


def _number(value: float) -> float:
    return int(value) if isinstance(value, bool) else value


def _times(x: Operand, factor: float) -> Operand:
    return x if factor == 1 else x * factor


def _truth(x: Scalar) -> Scalar:
    return x.cast(DType.bool)


def _truncated(x: Scalar) -> Scalar:
    return where(x < 0, scalars.ceil(x), scalars.floor(x))


_ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    **TRIGONOMETRIC,
    "abs": abs,
    "add.Tensor add.Scalar": lambda a, b, alpha: a + _times(b, alpha),
    "atan2": atan2,
    "bitwise_and.Tensor bitwise_and.Scalar": scalars.bitwise_and,
    "bitwise_not": lambda x: ~x if x.expr.dtype is DType.bool else -x - 1,
    "bitwise_or.Tensor bitwise_or.Scalar": scalars.bitwise_or,
    "bitwise_xor.Tensor bitwise_xor.Scalar": scalars.bitwise_xor,
    "ceil": scalars.ceil,
    "cos": scalars.cos,
    "elu": lambda x, alpha, scale, input_scale: where(x > 0, x, alpha * expm1(x * input_scale)) * scale,
    "erf": scalars.erf,
    "exp": exp,
    "exp2": lambda x: exp(x * math.log(2)),
    "expm1": expm1,
    "floor": scalars.floor,
    "fmod.Tensor fmod.Scalar": truncated_remainder,
    "hardtanh": lambda x, low, high: minimum(maximum(x, low), high),
    "leaky_relu": activations.leaky_relu,
    "log": log,
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "log1p": log1p,
    "log2": lambda x: log(x) / math.log(2),
    "maximum": maximum,
    "minimum": minimum,
    "mul.Tensor mul.Scalar": operator.mul,
    "neg": operator.neg,
    "pow.Tensor_Tensor": operator.pow,
    "pow.Scalar": lambda base, x: literal(base, x.expr.dtype) ** x,
    "reciprocal": lambda x: 1 / x,
    "relu": activations.relu,
    "remainder.Tensor remainder.Scalar": operator.mod,
    "round": scalars.round_to_even,
    "rsqrt": scalars.rsqrt,
    "sigmoid": scalars.sigmoid,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "sin": scalars.sin,
    "sqrt": scalars.sqrt,
    "sub.Tensor sub.Scalar": lambda a, b, alpha: a - _times(b, alpha),
    "tanh": scalars.tanh,
    "trunc": _truncated,
}
_TESTS: dict[str, Callable[..., Scalar]] = {
    "eq.Tensor eq.Scalar": Scalar.equals,
    "ne.Tensor ne.Scalar": Scalar.differs_from,
    "lt.Tensor lt.Scalar": operator.lt,
    "le.Tensor le.Scalar": operator.le,
    "gt.Tensor gt.Scalar": operator.gt,
    "ge.Tensor ge.Scalar": operator.ge,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isnan": lambda x: x.differs_from(x),
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_not": lambda x: ~_truth(x),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a).differs_from(_truth(b)),
}
for _kind, _formulas in ((_arithmetic, _ARITHMETIC), (_test, _TESTS)):
    for _names, _formula in _formulas.items():
        translates(_names)(partial(_kind, _formula))


@translates("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _division(result: Result, a: Tensor, b: Value, rounding: str | None = None) -> Tensor:
    if rounding == "trunc" and not result.dtype.is_float:
        return divide(
            promoted(a, result.dtype), promoted(b, result.dtype) if isinstance(b, Tensor) else full(b, result)
        )
    formulas = {None: operator.truediv, "floor": operator.floordiv, "trunc": lambda x, y: _truncated(x / y)}
    return _arithmetic(formulas[rounding], result, a, b)


@translates("pow.Tensor_Scalar")
def _power(result: Result, x: Tensor, exponent: float) -> Tensor:
    """PyTorch's own special cases, which differ from `pow` at 0 and at infinity."""
    roots: dict[float, Callable[[Scalar], Scalar]] = {0.5: scalars.sqrt, -0.5: scalars.rsqrt}
    roots |= {-1: lambda v: 1 / v, -2: lambda v: 1 / v**2}
    return _arithmetic(roots.get(exponent, lambda v: v**exponent), result, x)


@translates("gelu")
def _gelu(result: Result, x: Tensor, approximation: str) -> Tensor:
    return _arithmetic(activations.gelu_by_tanh if approximation == "tanh" else activations.gelu, result, x)


@translates("clamp clamp.Tensor")
def _clamp(result: Result, x: Tensor, low: Value | None, high: Value | None) -> Tensor:
    raised = x if low is None else _arithmetic(maximum, result, x, low)
    return raised if high is None else _arithmetic(minimum, result, raised, high)


@translates("where.self")
def _where(result: Result, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(a, result.dtype), promoted(b, result.dtype)
    return pointwise(lambda x, y, test: where(_truth(test), x, y), a, b, condition, dtype=result.dtype)


@translates("_to_copy prims.convert_element_type")
def _conversion(result: Result, x: Tensor, *_: object) -> Tensor:
    return cast(x, result.dtype)


@translates("copy")
def _copy(result: Result, _: Tensor, source: Tensor, *__: object) -> Tensor:
    converted = cast(source, result.dtype)
    return converted if converted.shape == result.shape else expand(converted, result.shape)


def full(value: float, result: Result) -> Tensor:
    return define(result.dtype, result.shape, lambda _: literal(_number(value), result.dtype))


translates("full full_like fill.Scalar")(lambda result, _, value, *__: full(value, result))
translates("scalar_tensor")(lambda result, value, *_: full(value, result))
translates("empty.memory_format empty_strided empty_permuted")(lambda result, *_: full(0, result))


@translates("arange.start_step")
def _range(result: Result, start: float, _: float, step: float, *__: object) -> Tensor:
    """Like PyTorch, it works in 64 bits and rounds once."""
    is_whole = not result.dtype.is_float or all(isinstance(n, int) or varies(n) for n in (start, step))

    def element(position: Scalar) -> Scalar:
        if is_whole:
            return position * (step if varies(step) else int(step)) + (start if varies(start) else int(start))
        return position.cast(DType.f64) * step + start

    return define(result.dtype, result.shape, lambda i: element(Scalar(i[0])).cast(result.dtype))


translates("prims.iota")(lambda result, _, start, step, *__: _range(result, start, 0, step))
