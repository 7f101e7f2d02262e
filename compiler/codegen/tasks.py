"""How many threads a parallel loop is worth."""

from math import inf, sqrt

from compiler.ir.expr import Index, Unary, is_of_sizes, walk
from compiler.ir.loops import Body, CallExtern, For, Stmt, bodies, expressions
from compiler.ir.sizes import capacity, extent_of

TASK_CYCLES = 250  # that the caller spends on each worker, to post its share and to see it done
_OPERATIONS_A_CYCLE = 2
_FUNCTION_OPERATIONS = 16


def worthwhile_tasks(cycles: float) -> float:
    """The count at which `cycles / tasks + TASK_CYCLES * tasks` is least. A schedule that says parallel gets two."""
    return max(sqrt(cycles / TASK_CYCLES), 2)


def tasks_for(loop: For, threads: int) -> int:
    if threads <= 2:
        return threads
    return int(min(threads, worthwhile_tasks(_operations(loop) / _OPERATIONS_A_CYCLE)))


def _operations(stmt: Stmt) -> float:
    """A rough count that errs on the high side. Work that it cannot see is endless."""
    if isinstance(stmt, CallExtern):
        return inf
    nodes = (node for expr in expressions(stmt) for node in walk(expr) if not isinstance(node, Index))
    own = sum(_FUNCTION_OPERATIONS if isinstance(node, Unary) else 1 for node in nodes)
    inner = max(map(_sum, bodies(stmt)), default=0)
    return own + inner * (_iterations(stmt) if isinstance(stmt, For) and inner else 1)


def _sum(body: Body) -> float:
    return sum(map(_operations, body))


def _iterations(loop: For) -> float:
    length = loop.stop - loop.start
    return max(capacity(extent_of(length)) / loop.stride, 1) if not length.terms or is_of_sizes(length) else inf
