"""Hexagon's dialect of C. Only whole registers reach clang as vectors, since it makes scalars of any others."""

from dataclasses import replace
from math import gcd

from compiler.codegen.code import ATOM, PREFIX, Code
from compiler.codegen.dialect import Dialect, build_line, c_dialect
from compiler.codegen.expressions import ExpressionPrinter, stored_type
from compiler.codegen.helpers.hvx import PREAMBLE, REGISTER_BYTES, hvx_helper, is_register, lane_bits
from compiler.codegen.helpers.instructions import WORD_FORM
from compiler.codegen.helpers.scalars import scalar_helper
from compiler.codegen.operations import Operations
from compiler.codegen.value_types import I32, Type, type_of
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Index, transform
from compiler.ir.loops import Broadcast, Dot, Lanes, Load, Shuffle
from compiler.machine import Machine

# The pass that is turned off merges unaligned loads, and reads past their end to do so.
HVX_FLAGS = ("-mcpu=hexagonv66", "-mhvx=v66", "-mhvx-length=128b", "-mllvm", "-hexagon-vector-combine=false")
_LANES = {8: "char", 16: "short", 32: "int"}


def hexagon_dialect(machine: Machine) -> Dialect:
    c = c_dialect(machine)

    def typedef(type: Type) -> str:
        if not is_register(type):
            return c.typedef(type)
        is_unsigned = type.is_unsigned and type.bits == lane_bits(type)
        lane = f"{'unsigned' if is_unsigned or type.is_half or type.is_float else 'signed'} {_LANES[lane_bits(type)]}"
        return f"typedef {lane} {type.name} __attribute__((vector_size({REGISTER_BYTES})));"

    return replace(
        c,
        preamble=f"{c.preamble}\n{PREAMBLE}",
        typedef=typedef,
        intrinsics=lambda name, type: [],
        helpers=(hvx_helper, scalar_helper, *c.helpers),
        narrow_indices=True,
        build_line=build_line("clang --target=hexagon-unknown-linux-musl", HVX_FLAGS),
        compilers="clang",
    )


class _HvxOperations(Operations):
    def compare(self, op: str, a: Code, b: Code) -> Code:
        result = super().compare(op, a, b)
        return self.call("opaque", I32, result, result=result.type) if a.type.is_float else result

    def convert(self, value: Code, type: Type) -> Code:
        """Lanes keep their width, so only a value that the new type cannot hold needs any work."""
        source = value.type
        if not is_register(type) or source is type:
            return super().convert(value, type)
        value = self.recast(value, type)
        if source.is_mask or type.is_mask or type.bits == lane_bits(type):
            return value
        fits = source.bits < type.bits and (source.is_unsigned or not type.is_unsigned)
        return value if fits else self.call("wrap", type, value)


class HvxPrinter(ExpressionPrinter):
    arithmetic = _HvxOperations

    def store(self, place: Load, value: Expr, streaming: bool) -> str:
        type = stored_type(place.dtype, place.lanes)
        if not is_register(type):
            return super().store(place, value, streaming)
        if isinstance(value, Cast) and value.dtype.is_integer and value.value.dtype.is_integer:
            value = value.value  # packing drops the upper bits anyway
        code = self.operations.recast(self._stored(value), type)
        return f"{self.prelude.helper('store', type)}(&{self.element(place)}, {code.text}, {self._access(place)});"

    def _vector_load(self, load: Load, type: Type) -> Code:
        if not is_register(type):
            return super()._vector_load(load, type)
        return Code(f"{self.prelude.helper('load', type)}(&{self.element(load)}, {self._access(load)})", ATOM, type)

    def _access(self, place: Load) -> str:
        """How many bytes, which in a tail may depend on the sizes, and their alignment."""
        size = Index.of(place.active or place.lanes) * place.dtype.bytes
        return ", ".join([self.index(size), *map(str, _alignment(place))])

    def _binary(self, node: Binary) -> Code:
        match node:
            case Binary("+", total, Binary("*", a, b)) | Binary("+", Binary("*", a, b), total):
                if factors := self._short_last(a, b):
                    return self._short_product(self.print(total), *factors)
            case Binary("*", a, b):
                if factors := self._short_last(a, b):
                    return self._short_product(self.operations.zero(factors[0].type), *factors)
        return super()._binary(node)

    def _short_last(self, a: Expr, b: Expr) -> tuple[Code, Code] | None:
        """The factors of a product of vectors, if one of them fits in 16 bits."""
        least, greatest = DType.i16.limits
        for first, second in ((a, b), (b, a)) if a.dtype is DType.i32 and _is_vector(a) else ():
            low, high = self.scope.facts.bounds(transform(second, lambda n: n.value if type(n) is Broadcast else n))
            if least <= low and high <= greatest:
                return self.print(first), self.print(second)
        return None

    def _short_product(self, total: Code, a: Code, b: Code) -> Code:
        return self.operations.call("add_short_product", a.type, total, a, b)

    def _lanes(self, node: Lanes) -> Code:
        if node.dtype is not DType.f32 or len(node.values) == 1:
            return super()._lanes(node)
        type = type_of("f32", len(node.values))
        listed = ", ".join(self._call("bits", value).text for value in node.values)
        return Code(f"({self.prelude.spell(type)}){{{listed}}}", PREFIX, type)

    def _shuffle(self, node: Shuffle) -> Code:
        code = super()._shuffle(node)
        if len(node.chosen) > 1 or code.type.is_mask or not _is_vector(node.a):
            return code
        return self.operations.call("from_bits", code.type, code) if code.type.is_float else code

    def _dot(self, node: Dot) -> Code:
        total, dot, a, b = self.print(node.total), node.instruction, node.a, node.b
        assert isinstance(a, Load) and isinstance(b, Load)
        if dot.a is dot.b and a.lanes < b.lanes:
            a, b = b, a

        def operand(load: Load, may_be_word: bool) -> Code:
            if load.lanes > dot.terms:
                return self.operations.recast(self._load(load), total.type)
            period, phase = _alignment(load)
            word = (
                self.operations.recast(self._load(load), I32)
                if period % 4 or phase % 4
                else Code(f"*(const {self.prelude.spell(I32)} *)&{self.element(load)}", PREFIX, I32)
            )
            return word if may_be_word else self.operations.splat(word, total.type.lanes)

        left, right = operand(a, False), operand(b, bool(dot.word_spelling))
        name = WORD_FORM.format(dot.name) if right.type is I32 else dot.name
        return self.operations.call(name, total.type, total, left, right)


def _alignment(place: Load) -> tuple[int, int]:
    """The address is always `phase` past a multiple of `period`, given that every buffer and block is aligned."""
    size = place.dtype.bytes
    period = gcd(REGISTER_BYTES, *(factor * size for _, factor in place.offset.terms))
    return period, place.offset.offset * size % period


def _is_vector(expr: Expr) -> bool:
    match expr:
        case Shuffle(_, _, chosen):
            return len(chosen) > 1
        case Lanes(values):
            return len(values) > 1
    lanes: int | None = getattr(expr, "lanes", None)
    return any(map(_is_vector, expr.children())) if lanes is None else lanes > 1
