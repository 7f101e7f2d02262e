"""Helpers made from the rows of the instruction table."""

from compiler.codegen.helpers.helper import Helper, Variant
from compiler.codegen.value_types import Type
from compiler.ir.instructions import DotInstruction, MatrixInstruction
from compiler.machine import Machine

WORD_FORM = "{}_word"  # the helper for an instruction's form that takes a scalar


def instruction_helper(machine: Machine, name: str, type: Type) -> Helper | None:
    for dot in machine.dots:
        if name == dot.name:
            if not dot.guard:
                return Helper("$T total, $T a, $T b", dot.spelling)
            return Helper("$T total, $T a, $T b", _portable_dot(dot), variants=(Variant(dot.guard, dot.spelling),))
        if name == WORD_FORM.format(dot.name):
            return Helper("$T total, $T a, $S b", dot.word_spelling)
    return next((_matrix_helper(row) for row in machine.matrix_instructions if row.name == name), None)


def _portable_dot(dot: DotInstruction) -> str:
    if dot.a.is_float:  # a bf16 is the upper half of an f32
        even, odd = (f"($T)(($U)a {move}) * ($T)(($U)b {move})" for move in ("<< 16", "& 0xffff0000"))
        return f"return total + {even} + {odd};"

    def element(word: str, position: int, signed: bool) -> str:
        raised = f"($U){word} << {32 - dot.a.bits * (position + 1)}"
        return f"($U)(($T)({raised}) >> {32 - dot.a.bits})" if signed else f"({raised} >> {32 - dot.a.bits})"

    products = (
        f"sum += {element('a', n, dot.a.limits[0] < 0)} * {element('b', n, dot.b.limits[0] < 0)};\n"
        for n in range(dot.terms)
    )
    return f"$U sum = ($U)total;\n{''.join(products)}return ($T)sum;"


def _matrix_helper(row: MatrixInstruction) -> Helper:
    fragments = ("$S c", row.totals), ("$u32x1 a", len(row.a_words)), ("$u32x1 b", len(row.b_words))
    return Helper(", ".join(f"{prefix}{n}" for prefix, count in fragments for n in range(count)), row.spelling)
