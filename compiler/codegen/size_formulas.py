"""Extents as plain C, for the code that links a model's kernels."""

from collections.abc import Sequence

from compiler.ir.expr import Size
from compiler.ir.sizes import Formula, formula

HELPERS = """\
static inline int64_t tw_div(int64_t a, int64_t b) { return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0; }
static inline int64_t tw_mod(int64_t a, int64_t b) { return b ? a - tw_div(a, b) * b : 0; }
static inline int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_max(int64_t a, int64_t b) { return a > b ? a : b; }
"""
_FUNCTIONS = {"//": "tw_div", "%": "tw_mod", "min": "tw_min", "max": "tw_max"}


def sizes_declaration(position: int) -> str:
    return f"    const int64_t *sizes = args[{position}];\n    (void)sizes;\n"


def c_text(extent: int, sizes: Sequence[Size]) -> str:
    def text(part: Formula) -> str:
        match part:
            case ["size", position]:
                return f"sizes[{position}]"
            case [op, a, b]:
                return f"{_FUNCTIONS[op]}({text(a)}, {text(b)})" if op in _FUNCTIONS else f"({text(a)} {op} {text(b)})"
        return str(part)

    return text(formula(extent, sizes))
