"""Start the copies of later iterations while this one computes.

    copy(0); copy(1)
    for k: wait for copy(k); barrier; copy(k + 2); compute(k)

One barrier does two jobs. It shows copy(k) to every thread, and keeps copy(k + 2) out of the buffer that compute(k - 1)
was reading.
"""

from dataclasses import dataclass

from compiler.ir.expr import Index, nonnegative, substitute
from compiler.ir.loops import Allocate, Await, Barrier, Body, Buffer, If, map_expressions, rewrite


@dataclass(frozen=True)
class CopyPipeline:
    """`copies` fill `buffers` for iteration `variable` of a loop from 0 to `stop`. They run `lead` iterations early."""

    variable: str
    stop: Index
    lead: int
    copies: Body
    buffers: list[Buffer]

    def before_each_iteration(self) -> Body:
        return Await(self.lead - 1), Barrier(), self._copies_for(Index.of(self.variable) + self.lead)

    def around(self, loop: Body) -> Body:
        """Each iteration has a group of copies, even an empty one, so that the waits can count them."""
        first = [stmt for n in range(self.lead) for stmt in (Await(self.lead - 1), self._copies_for(Index.of(n)))]
        body: Body = (*first[1:], *loop, Barrier())
        for buffer in self.buffers:
            body = (Allocate(buffer, body),)
        return body

    def _copies_for(self, iteration: Index) -> If:
        values = {self.variable: iteration}
        copies = rewrite(self.copies, lambda stmt: (map_expressions(stmt, lambda expr: substitute(expr, values)),))
        return If(nonnegative(self.stop - 1 - iteration), copies)
