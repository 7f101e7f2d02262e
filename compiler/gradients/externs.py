"""Gradients through the built-in extern functions. Each takes the gradient of the first result to that of the input."""

from collections.abc import Callable, Sequence
from math import inf

from compiler import externs
from compiler.frontend.operations import clamped
from compiler.frontend.syntax import Refusal
from compiler.gradients.derivatives import Share
from compiler.gradients.stages import Stages, element
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Index, Read
from compiler.ir.program import ExternCall, Tensor
from compiler.scalars import Scalar, where

Rule = Callable[[ExternCall, Tensor, Read, Sequence[Axis], Stages], Share]


def extern_share(call: ExternCall, gradient: Read, axes: Sequence[Axis], stages: Stages) -> Share:
    """`gradient` is read at `axes`, which are those of the first result."""
    operands = [stages.tensors[name] for name in call.inputs]
    if call.function not in _RULES or not _is_built_in(call, operands):
        raise Refusal(f"`extern.{call.function}` has no gradient; only the built-in {', '.join(_RULES)} have one")
    return _RULES[call.function](call, operands[0], gradient, axes, stages)


def _cumsum(call: ExternCall, source: Tensor, gradient: Read, axes: Sequence[Axis], stages: Stages) -> Share:
    """A running sum from the other end."""
    backwards = -gradient.indices[-1] + (axes[-1].extent - 1)
    flipped = stages.define(stages.name(f"{gradient.tensor}_flipped"), axes, _along_last(gradient, backwards))
    [sums] = _call("cumsum", flipped, [gradient.dtype], stages)
    return Share(element(source, axes), Scalar(_along_last(element(sums, axes), backwards)), ())


def _topk(call: ExternCall, source: Tensor, gradient: Read, axes: Sequence[Axis], stages: Stages) -> Share:
    return _gathered(source, call.outputs[1], gradient, axes)


def _sort(call: ExternCall, source: Tensor, gradient: Read, axes: Sequence[Axis], stages: Stages) -> Share:
    """`topk` gives the order that `sort` does not. It puts the largest first, and NaN before that."""
    value = Scalar(element(source, axes))
    keys = stages.define(stages.name(f"{source.name}_keys"), axes, where(value.equals(value), -value, -inf).expr)
    return _gathered(source, _call("topk", keys, [keys.dtype, DType.i64], stages)[1], gradient, axes)


_RULES: dict[str, Rule] = {"cumsum": _cumsum, "sort": _sort, "topk": _topk}


def _gathered(source: Tensor, positions: Tensor, gradient: Read, axes: Sequence[Axis]) -> Share:
    position = clamped(Scalar(element(positions, axes)).cast(DType.i64).expr, 0, source.shape[-1] - 1)
    return Share(_along_last(element(source, axes), position), Scalar(gradient), ())


def _along_last(read: Read, index: Index) -> Read:
    return Read(read.tensor, (*read.indices[:-1], index), read.type)


def _call(function: str, operand: Read, dtypes: Sequence[DType], stages: Stages) -> list[Tensor]:
    source = stages.tensors[operand.tensor]
    results = [Tensor(stages.name(f"{source.name}_{function}"), dtype, source.shape) for dtype in dtypes]
    stages.add(externs.specialise(externs.registered()[function], [source], results, len(stages.written)))
    return results


def _is_built_in(call: ExternCall, operands: list[Tensor]) -> bool:
    """A server's operator may have registered another function under the same name."""
    try:
        own = externs.specialise(externs.registered()[call.function], operands, list(call.outputs), 0)
    except externs.ExternError:
        return False
    return own.source.replace(own.symbol, "") == call.source.replace(call.symbol, "")
