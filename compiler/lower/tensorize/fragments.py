"""Load a thread's words of one operand of a matrix instruction: with the whole warp at once, or else one by one."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from compiler.ir.expr import ZERO, Expr, Index
from compiler.ir.facts import Facts
from compiler.ir.instructions import MatrixInstruction
from compiler.ir.loops import Buffer, Load, MatrixLoad, Word

# The element that a word starts with, given a group of threads and how many terms further on it is.
Place = Callable[[Index, Index], Load]

_SIDE, _ROW_BYTES = 8, 16  # of one matrix of a `MatrixLoad`


@dataclass(frozen=True)
class Fragments:
    instruction: MatrixInstruction
    lane: Index
    facts: Facts
    shared: Container[Buffer]  # the buffers that a `MatrixLoad` can read

    def one_by_one(self, words: Sequence[Place]) -> list[Expr]:
        run, size = self.instruction.term_run, self.instruction.group_size
        g, t = self.facts.floordiv(self.lane, size), self.facts.mod(self.lane, size)
        return [Word(tuple(word(g, t * run + n) for n in range(run))) for word in words]

    def at_once(self, words: Sequence[Place]) -> MatrixLoad | None:
        first = words[0](ZERO, ZERO)
        lanes, row = _ROW_BYTES // first.dtype.bytes, self.facts.mod(self.lane, _SIDE)
        if first.buffer not in self.shared:
            return None
        for transposed in (False, True) if lanes == _SIDE else (False,):

            def element(word: Place, row: Index, column: int, transposed: bool = transposed) -> Index:
                return (word(Index.of(column), row) if transposed else word(row, Index.of(column))).offset

            starts = [element(word, row, 0) for word in words]
            is_dense = all(
                element(word, row, n) == start + n
                for word, start in zip(words, starts, strict=True)
                for n in range(1, lanes)
            )
            own = self._own_row(starts) if is_dense else None
            if own is not None and not any(n % lanes for n in (own.offset, *(factor for _, factor in own.terms))):
                return MatrixLoad(replace(first, offset=own, lanes=lanes), len(words), transposed)
        return None

    def _own_row(self, starts: list[Index]) -> Index | None:
        """Thread `8 * m + r` takes `starts[m]`. That is a plain index if each bit of m adds a constant."""
        gaps = [start - starts[0] for start in starts]
        if any(gap.terms for gap in gaps) or (len(gaps) == 4 and gaps[3] != gaps[1] + gaps[2]):
            return None
        own = starts[0]
        for bit in (1, 2)[: len(gaps) // 2]:
            own += self.facts.mod(self.facts.floordiv(self.lane, _SIDE * bit), 2) * gaps[bit].offset
        return own
