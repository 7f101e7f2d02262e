"""Merges neighbouring axes that vary, where a kernel only ever moves along them together.

    Y[b:B, l:L, j:N] = sum[k:K](X[b, l, k] * W[k, j])    becomes    Y[b:B * L, j:N] = sum[k:K](X[b, k] * W[k, j])

The memory is the same. Tiles can then run on from one sentence into the next, and there is one range to tune, not two.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from compiler.ir.expr import Axis, Expr, Index, Pad, Read, Reduce
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.sizes import varies

_Item = TypeVar("_Item")


class _UsedApart(Exception):
    pass


def merged_axes(program: Program) -> Program:
    pairs = [pair for tensor in program.tensors.values() for pair in pairwise(tensor.shape) if all(map(varies, pair))]
    for outer, inner in dict.fromkeys(pairs):
        with suppress(_UsedApart):
            return merged_axes(_Merger(program, outer, inner).merged())
    return program


@dataclass(frozen=True)
class _Merger:
    program: Program
    outer: int
    inner: int

    def merged(self) -> Program:
        stages = []
        for stage in self.program.stages:
            if not isinstance(stage, Compute) or stage.recurrence:
                raise _UsedApart
            axes, pairs = self._axes(stage.axes)
            stages.append(Compute(self._tensor(stage.tensor), axes, self._expr(stage.body, pairs)))
        return replace(self.program, inputs=tuple(map(self._tensor, self.program.inputs)), stages=tuple(stages))

    def _starts(self, shape: Sequence[int]) -> list[int]:
        """Where the shape has the pair, with no two overlapping."""
        starts: list[int] = []
        for position, pair in enumerate(pairwise(shape)):
            if pair == (self.outer, self.inner) and position - 1 not in starts:
                starts.append(position)
        return starts

    def _tensor(self, tensor: Tensor) -> Tensor:
        starts = self._starts(tensor.shape)
        return replace(tensor, shape=_joined(tensor.shape, dict.fromkeys(starts, self.outer * self.inner)))

    def _axes(self, axes: Sequence[Axis]) -> tuple[tuple[Axis, ...], dict[str, str]]:
        """A merged loop keeps the name of the outer one. Also gives the name of the inner one, by that."""
        starts = self._starts([axis.extent for axis in axes])
        merged = _joined(axes, {n: Axis(axes[n].name, self.outer * self.inner) for n in starts})
        return merged, {axes[n].name: axes[n + 1].name for n in starts}

    def _expr(self, expr: Expr, pairs: dict[str, str]) -> Expr:
        match expr:
            case Reduce():
                axes, more = self._axes(expr.axes)
                return replace(expr, axes=axes, body=self._expr(expr.body, pairs | more))
            case Read(name, indices) | Pad(name, indices):
                tensor, together = self.program.tensors[name], [(Index.of(a), Index.of(b)) for a, b in pairs.items()]
                starts = self._starts(tensor.shape)
                if any(indices[n : n + 2] not in together for n in starts):
                    raise _UsedApart
                rest = [i if {n, n - 1} & {*starts} else Index.of(self._expr(i, pairs)) for n, i in enumerate(indices)]
                read = replace(expr, indices=_joined(rest, {n: indices[n] for n in starts}))
                if isinstance(read, Pad):
                    read = replace(read, shape=self._tensor(tensor).shape, fill=self._expr(read.fill, pairs))
                return read
            case Index(terms) if any(atom in (*pairs, *pairs.values()) for atom, _ in terms):
                raise _UsedApart
        return expr.map(lambda child: self._expr(child, pairs))


def _joined(items: Sequence[_Item], merged: dict[int, _Item]) -> tuple[_Item, ...]:
    """Each of `merged` takes the place of the item at its position, and of the next."""
    return tuple(merged.get(n, item) for n, item in enumerate(items) if n - 1 not in merged)
