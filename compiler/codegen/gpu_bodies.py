"""Prints what one thread of a launch runs."""

from collections.abc import Callable, Sequence
from functools import partial

from compiler.codegen.code import ATOM, PREFIX, Code
from compiler.codegen.expressions import ExpressionPrinter, Scope, stored_type
from compiler.codegen.memory import Memory
from compiler.codegen.prelude import Prelude
from compiler.codegen.statements import BodyPrinter
from compiler.codegen.value_types import I32, Type
from compiler.ir.expr import Axis, Expr, Index, Size
from compiler.ir.facts import Facts
from compiler.ir.loops import (
    THREAD,
    Buffer,
    Exchange,
    For,
    Lanes,
    Launch,
    Load,
    LoopKind,
    MatrixLoad,
    Shuffle,
    WarpProduct,
    Word,
)
from compiler.ir.swizzles import Swizzle

_BLOCK = "'block"
_LEAST_COPY_BYTES = 4


class ThreadPrinter(BodyPrinter):
    def __init__(self, prelude: Prelude, memory: Memory, launch: Launch, sizes: Sequence[Size]) -> None:
        # A launch of no blocks is never made.
        ranges = Facts().entered(Index.of(launch.blocks))
        ranges = ranges.over([Axis(_BLOCK, launch.blocks), Axis(THREAD, launch.threads)])
        scope = Scope(memory.names.copy(), facts=ranges)
        self.size_parameters = [scope.declare(size, prelude) for size in sizes]
        scope.variables |= {_BLOCK: Code("block", ATOM, I32), THREAD: Code("thread", ATOM, I32)}
        super().__init__(prelude, memory, scope, partial(_ScalarPrinter, qualifier=memory.qualifier))

    def loop(self, loop: For, start: str, stop: str) -> None:
        if loop.kind not in (LoopKind.block, LoopKind.thread):
            return super().loop(loop, start, stop)
        facts, scope = self.scope.facts, self.scope.inner()
        number = Index.of(_BLOCK if loop.kind is LoopKind.block else THREAD)
        value = self.expressions.index(facts.divide("%", facts.floordiv(number, loop.stride), loop.stop))
        variable = scope.variables[loop.variable] = Code(scope.names.fresh(loop.variable), ATOM, I32)
        scope.facts = facts.within(loop.variable, 0, facts.bounds(loop.stop)[1] - 1)
        self.line("{")
        self.line(f"  const {self.prelude.spell(I32)} {variable.text} = {value};")
        self._loop_body(loop, scope)
        self.line("}")

    def wait_for_copies(self, pending: int) -> None:
        if self.prelude.dialect.machine.copies_asynchronously:
            self.line(f"{self.prelude.helper(f'await{pending}', I32)}();")


class _ScalarPrinter(ExpressionPrinter):
    def __init__(
        self, prelude: Prelude, scope: Scope, pointer: Callable[[Buffer], str], qualifier: Callable[[Buffer], str]
    ) -> None:
        super().__init__(prelude, scope, pointer)
        self._qualifier = qualifier
        self._printers |= {Exchange: self._exchange, WarpProduct: self._warp_product}
        self._printers |= {Word: self._word, MatrixLoad: self._matrix_load}

    def store(self, place: Load, value: Expr, streaming: bool) -> str:
        type = stored_type(place.dtype, place.lanes)
        may_be_late = place.buffer.is_pipelined and self.prelude.dialect.machine.copies_asynchronously
        if may_be_late and isinstance(value, Load) and type.bytes >= _LEAST_COPY_BYTES:
            return f"{self.prelude.helper('start_copy', type)}(&{self.element(place)}, &{self.element(value)});"
        if place.lanes == 1:
            return super().store(place, value, streaming)
        return f"{self._whole(place, '')} = {self.print(value).text};"

    def element(self, place: Load) -> str:
        """Whole periods stay outside the swizzle, where they can become an instruction's constant offset."""
        if not place.buffer.swizzled_row:
            return super().element(place)
        swizzle, offset = Swizzle.of(place.buffer), place.offset
        inner = Index(tuple(term for term in offset.terms if term[1] % swizzle.period), offset.offset % swizzle.period)
        swizzled = f"{self.prelude.helper('swizzle', I32)}({self.index(inner)}, {swizzle.shift}, {swizzle.mask})"
        return f"{self.block(place)}[{swizzled}{f' + {self.index(offset - inner)}' * (offset != inner)}]"

    def _vector_load(self, load: Load, type: Type) -> Code:
        return Code(self._whole(load, "const "), PREFIX, type)

    def _whole(self, place: Load, const: str) -> str:
        type = self.prelude.spell(stored_type(place.dtype, place.lanes))
        return f"*({self._qualifier(place.buffer)}{const}{type} *)&{self.element(place)}"

    def _lanes(self, node: Lanes) -> Code:
        return self.operations.call("pack", stored_type(node.dtype, len(node.values)), *map(self.print, node.values))

    def _shuffle(self, node: Shuffle) -> Code:
        vector, [lane] = self.print(node.a), node.chosen
        return Code(f"{vector.at(ATOM)}.v[{lane}]", ATOM, vector.type.times(1))

    def _exchange(self, node: Exchange) -> Code:
        value = self.print(node.value)
        numbers = (Code(str(number), ATOM, I32) for number in (node.distance, node.width))
        return self.operations.call("exchange", value.type, value, *numbers)

    def _word(self, node: Word) -> Code:
        type = stored_type(node.values[0].dtype)
        return self.operations.call("word", type, *map(self.print, node.values), result=I32.unsigned)

    def _matrix_load(self, node: MatrixLoad) -> Code:
        name, row = "load_transposed" if node.transposed else "load_matrices", f"&{self.element(node.row)}"
        return self.operations.call(name, stored_type(node.dtype, node.count), Code(row, PREFIX, I32))

    def _warp_product(self, node: WarpProduct) -> Code:
        type = stored_type(node.dtype, node.instruction.totals)
        return self.operations.call(node.instruction.name, type, *map(self.print, node.fragments))
