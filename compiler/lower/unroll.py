"""Unroll here rather than by pragma, so that each copy's guards and conditions fold away."""

from compiler.ir.loops import Body, LoopKind
from compiler.lower.simplify_loops import simplify_loops


def unroll(body: Body) -> Body:
    return simplify_loops(body, expand=LoopKind.unrolled)
