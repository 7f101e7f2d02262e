"""The language's arithmetic, on operands that are already printed."""

import math

from compiler.codegen.code import (
    AND,
    ATOM,
    BITWISE,
    CHOICE,
    COMPARISON,
    OR,
    PREFIX,
    PRODUCT,
    SHIFT,
    SUM,
    Code,
    float_literal,
    half_literal,
    infix,
    integer_literal,
    number,
)
from compiler.codegen.prelude import Prelude
from compiler.codegen.value_types import TRUTH, Type, type_of
from compiler.ir.dtypes import DType

ARITHMETIC = {"+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT}
_HELPERS = {"//": "floordiv", "%": "mod", "**": "pow", "max": "max", "min": "min", "atan2": "atan2"}


class Operations:
    def __init__(self, prelude: Prelude) -> None:
        self.prelude, self.words = prelude, prelude.dialect.words

    def call(self, name: str, type: Type, *arguments: Code, result: Type | None = None) -> Code:
        listed = ", ".join([argument.text for argument in arguments])
        return Code(f"{self.prelude.helper(name, type)}({listed})", ATOM, result or type)

    def recast(self, value: Code, type: Type) -> Code:
        """A C cast, which converts a scalar and reinterprets a vector."""
        return Code(f"({self.prelude.spell(type)}){value.at(PREFIX)}", PREFIX, type)

    def convert(self, value: Code, type: Type) -> Code:
        """C's conversion, in every lane."""
        if value.type is type:
            return value
        if type.lanes == 1 or (type.bits == value.type.bits and type.is_float == value.type.is_float):
            return self.recast(value, type)
        return Code(f"{self.words['convert']}({value.text}, {self.prelude.spell(type)})", ATOM, type)

    def zero(self, type: Type) -> Code:
        return Code(f"({self.prelude.spell(type)}){'0' if type.lanes == 1 else '{0}'}", PREFIX, type)

    def constant(self, value: float, dtype: DType) -> Code:
        if dtype is DType.bool:
            return Code(str(int(value)), ATOM, TRUTH)
        type = type_of(dtype.name, 1)
        if type.is_half:
            return Code(half_literal(value, type.element), ATOM, type)
        if not type.is_float:
            suffix = "U" * (type.is_unsigned and type.bits >= 32) + self.words["suffix64"] * (type.bits == 64)
            return number(integer_literal(int(value), type.bits, suffix), type)
        if math.isfinite(value):
            return number(float_literal(value, type.bits), type)
        special = number(self.words["nan"] if math.isnan(value) else "-" * (value < 0) + self.words["inf"], type)
        return special if type.bits == 32 else self.recast(special, type)

    def splat(self, value: Code, lanes: int) -> Code:
        if lanes == 1:
            return value
        return self.call("splat", value.type.times(lanes), self.negate(value) if value.type.is_mask else value)

    def negate(self, value: Code) -> Code:
        return Code(f"-{value.at(ATOM)}", PREFIX, value.type)

    def compare(self, op: str, a: Code, b: Code) -> Code:
        mask = (a.type if a.type.lanes > 1 else b.type).mask
        result = infix(a, op, b, COMPARISON, mask)
        # Compilers give a comparison of vectors a type of their own choosing, on Arm even an unsigned one.
        return result if mask is TRUTH else self.recast(result, mask)

    def select(self, condition: Code, then: Code, otherwise: Code) -> Code:
        type = then.type
        otherwise = self.convert(otherwise, type)  # masks may differ in width
        if condition.type.lanes > 1:
            return self.call("select", type, self.convert(condition, type.mask), then, otherwise)
        if type.lanes > 1:  # gcc wants the very same type, down to `const`
            then, otherwise = self.recast(then, type), self.recast(otherwise, type)
        return Code(f"{condition.at(OR)} ? {then.at(OR)} : {otherwise.text}", CHOICE, type)

    def cast(self, value: Code, dtype: DType) -> Code:
        source = value.type
        if source.is_mask:
            if dtype is DType.bool:
                return value
            integer = self.convert(value, source.of(f"i{32 if dtype.is_float else dtype.bits}"))
            return self.cast(integer if source is TRUTH else self.negate(integer), dtype)
        if source.element == dtype.name:
            return value
        if source.is_half:
            return self.cast(self.call("to_f32", source, value, result=source.of("f32")), dtype)
        if dtype is DType.bool:
            return self.compare("!=", value, number("0", source.times(1)))
        target = source.of(dtype.name)
        if target.is_half:
            # Every integer that f16 does not overflow on is exact in f32.
            if source.element == "f64" or (dtype is DType.bf16 and source.bits >= 32 and not source.is_float):
                value = self.call("to_odd", source.of("f64"), self.cast(value, DType.f64), result=source.of("f32"))
            return self.call(f"to_{target.element}", source.of("f32"), self.cast(value, DType.f32), result=target)
        if source.is_float and not target.is_float:
            return self.call(f"to_{target.element}", source, value, result=target)
        return self.convert(value, target)

    def unary(self, op: str, value: Code) -> Code:
        type = value.type
        match op:
            case "neg":
                return self.negate(value) if type.is_float else self._back(self.negate(self._unsigned(value)), type)
            case "not" | "invert":
                return Code(f"{'!' if type is TRUTH else '~'}{value.at(PREFIX)}", PREFIX, type)
        return self.call("rounded" if op == "hidden" else op, type, value)

    def binary(self, op: str, a: Code, b: Code) -> Code:
        """Either operand of a float's `+ - * /` may be a scalar that stands for its broadcast."""
        type = a.type if a.type.lanes > 1 else b.type
        if op in ARITHMETIC:
            if type.is_float:
                return infix(a, op, b, ARITHMETIC[op], type)
            return self._back(infix(self._unsigned(a), op, self._unsigned(b), ARITHMETIC[op], type.unsigned), type)
        if type.is_mask:
            both = op in ("and", "min")
            if type is TRUTH:
                return infix(a, "&&" if both else "||", b, AND if both else OR, type)
            return infix(a, "&" if both else "|", self.convert(b, type), BITWISE, type)
        if op in ("<<", ">>"):
            return self.shift(op, a, infix(b, "&", number(str(type.bits - 1), type), BITWISE, type))
        if op in _HELPERS:
            return self.call(_HELPERS[op], type, a, b)
        return infix(a, op, b, BITWISE, type)

    def binary_with_constant(self, op: str, a: Code, b: float) -> Code | None:
        """A cheaper form of `a op b`, if there is one."""
        type = a.type
        if op == "**" and b in (2, 3, 4):
            return self.call(f"pow{int(b)}", type, a)
        if type.is_float and op in ("max", "min") and not math.isnan(b):
            bound = self.splat(self.constant(b, DType(type.element)), type.lanes)
            return self.call("at_least" if op == "max" else "at_most", type, a, bound)
        if op in ("<<", ">>"):
            return self.shift(op, a, number(str(int(b) % type.bits), type))
        if op in ("//", "%") and type.is_unsigned and b > 0:
            return infix(a, op[0], self.constant(b, DType(type.element)), PRODUCT, type)
        if op in ("//", "%") and not type.is_float and b > 0:
            return self.divide(op, a, int(b))
        return None

    def shift(self, op: str, value: Code, count: Code) -> Code:
        if op == ">>":
            return infix(value, op, count, SHIFT, value.type)
        return self._back(infix(self._unsigned(value), op, count, SHIFT, value.type.unsigned), value.type)

    def divide(self, op: str, value: Code, divisor: int, greatest: int | None = None) -> Code:
        """`//` or `%` by a positive constant. If `greatest` is given, the value lies between 0 and that."""
        type = value.type
        if divisor.bit_count() == 1:
            if op == "//":
                return infix(value, ">>", number(str(divisor.bit_length() - 1), type), SHIFT, type)
            return infix(value, "&", number(str(divisor - 1), type), BITWISE, type)
        if greatest is None:
            return self.call("quotient" if op == "//" else "remainder", type, value, number(str(divisor), type))
        unsigned = type.of("u32") if max(greatest, divisor) < 1 << 31 else type.unsigned
        return self.recast(
            infix(self.recast(value, unsigned), op[0], number(str(divisor), type), PRODUCT, unsigned), type
        )

    def _unsigned(self, value: Code) -> Code:
        return value if value.type.is_unsigned else value.unsigned or self.recast(value, value.type.unsigned)

    def _back(self, unsigned: Code, type: Type) -> Code:
        """The result of wrapping arithmetic, in its operands' type."""
        if type.is_unsigned:
            return unsigned
        value = self.recast(unsigned, unsigned.type.signed)
        value.unsigned = unsigned
        return value
