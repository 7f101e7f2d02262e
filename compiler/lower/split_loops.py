"""Move a test on a loop's own variable into the loop's bounds.

for k in range(256): if 256 * k.o + k < 1021: S      becomes      for k in range(min(256, 1021 - 256 * k.o)): S
"""

from dataclasses import replace

from compiler.ir.expr import ZERO, Binary, Compare, Index, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, For, If, LoopKind
from compiler.lower.simplify_loops import NO_FACTS, descend
from compiler.simplify import simplify


def split_loops(body: Body, facts: Facts = NO_FACTS) -> Body:
    pieces = (piece for stmt in body for piece in (_pieces(stmt, facts) if isinstance(stmt, For) else (stmt,)))
    return tuple(descend(piece, facts, split_loops) for piece in pieces)


def _pieces(loop: For, facts: Facts) -> Body:
    match loop.body:
        case ():
            return ()
        case (If(Compare(">=", Index() as gap, zero), then, otherwise),) if (
            zero == ZERO and loop.kind is LoopKind.serial
        ):
            stride = gap.coefficient(loop.variable)
            rest = gap.without(loop.variable)
            if stride and loop.variable not in variables(rest):
                if stride < 0:
                    turn, before, after = facts.floordiv(rest, -stride) + 1, then, otherwise
                else:
                    turn, before, after = -facts.floordiv(rest, stride), otherwise, then
                stop = Index.of(simplify(Binary("min", loop.stop, turn), facts))
                start = Index.of(simplify(Binary("max", loop.start, turn), facts))
                return _pieces(replace(loop, stop=stop, body=before), facts) + _pieces(
                    replace(loop, start=start, body=after), facts
                )
    return (loop,)
