"""The table of instructions that sum products of narrow numbers.

The search's rules read a row's shape and types, the cost model its cost, lowering its layout and the printer its
spelling. So adding an instruction is adding a row. A spelling is the body of a C function, in the notation that
`codegen.helpers.Helper` describes.
"""

from dataclasses import dataclass

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Unary


@dataclass(frozen=True, eq=False)
class Instruction:
    """Multiplies elements of type `a` by elements of type `b`, and adds `terms` products to each 32-bit total."""

    feature: str  # that a machine must have
    name: str  # no two that one machine has may share it
    a: DType
    b: DType
    terms: int
    spelling: str

    @property
    def full_name(self) -> str:
        """What a schedule calls it."""
        return f"{self.feature}.{self.name}"

    @property
    def total_type(self) -> DType:
        return DType.f32 if self.a.is_float else DType.i32


@dataclass(frozen=True, eq=False, kw_only=True)
class DotInstruction(Instruction):
    """Adds a dot product to each lane of a vector. That of integers is exact.

    The spelling takes the vectors `total`, `a` and `b`. Each lane of `a` and `b` holds `terms` adjacent elements.
    """

    lanes: int
    guard: str = ""  # a preprocessor test for the spelling; where it fails, portable C takes its place
    cost: float = 1  # how often it occupies an arithmetic unit
    word_spelling: str = ""  # of a second form, if there is one, whose `b` is a scalar that every lane shares
    word_cost: float = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixInstruction(Instruction):
    """The threads of a warp together add the product of two small matrices to a `rows` × `columns` tile.

    Each thread holds a fragment of each matrix. The threads form groups of `group_size`. Thread `t` of group `g` has
    the rows `g + r` of the result and of A, for each `r` in `row_offsets`. Of the result, it has the `t`th run of
    `column_run` adjacent columns. It holds A and B in words of 32 bits, each with `term_run` adjacent terms. Those are
    given as offsets from row `g` of A, column `g` of B and term `t * term_run`.

    The spelling takes the totals `c0…` in row-major order, then the words `a0…`, then `b0…`.
    """

    rows: int
    columns: int
    group_size: int
    row_offsets: tuple[int, ...]
    a_words: tuple[tuple[int, int], ...]  # (row, term)
    b_words: tuple[int, ...]  # terms
    cost: float  # issue slots in each thread

    @property
    def groups(self) -> int:
        return self.rows // len(self.row_offsets)

    @property
    def column_run(self) -> int:
        return self.columns // self.group_size

    @property
    def term_run(self) -> int:
        return 4 // self.a.bytes

    @property
    def totals(self) -> int:
        """How many results each thread holds."""
        return len(self.row_offsets) * self.column_run


def narrow_factors(term: Expr) -> tuple[Expr, Expr] | None:
    """The two factors, if `term` multiplies in 32 bits two narrower numbers of the same kind, integer or float.

    Factors of type f32 count as narrow only where both are rounded to tf32.
    """
    match term:
        case Binary("*", Unary("tf32", a), Unary("tf32", b)):
            return a, b
        case Binary("*", Cast(a, DType.i32 | DType.f32 as wide), Cast(b)) if all(
            side.dtype.bytes < 4 and side.dtype.is_float == wide.is_float and side.dtype is not DType.bool
            for side in (a, b)
        ):
            return a, b
    return None


def _assembly(code: str, register: str) -> str:
    return f'__asm__("{code}" : "+{register}"(total) : "{register}"(a), "{register}"(b));\nreturn total;'


def _vpdpbusd(feature: str, lanes: int, guard: str, prefix: str, register: str) -> DotInstruction:
    spelling = _assembly(f"{prefix}vpdpbusd %2, %1, %0", register)
    return DotInstruction(feature, "vpdpbusd", DType.u8, DType.i8, 4, spelling, lanes=lanes, guard=guard)


def _pmaddwd(feature: str, lanes: int, guard: str, spelling: str) -> DotInstruction:
    return DotInstruction(feature, "pmaddwd", DType.i16, DType.i16, 2, spelling, lanes=lanes, guard=guard)


def _arm_dot(feature: str, name: str, a: DType, b: DType, macro: str) -> DotInstruction:
    spelling = _assembly(f"{name} %0.4s, %1.16b, %2.16b", "w")
    return DotInstruction(feature, name, a, b, 4, spelling, lanes=4, guard=f"defined(__ARM_FEATURE_{macro})")


def _bf16_dot(feature: str, name: str, lanes: int, macro: str, code: str, register: str) -> DotInstruction:
    """Both take subnormal numbers for 0."""
    spelling = _assembly(code, register)
    return DotInstruction(feature, name, DType.bf16, DType.bf16, 2, spelling, lanes=lanes, guard=f"defined({macro})")


def _vrmpy(name: str, a: DType, b: DType, has_word_form: bool) -> DotInstruction:
    """With two vectors it takes both of a packet's multiply units. With a scalar it takes one."""
    vector, word = (f"return HVX({name}{form}_acc)(total, a, b);" for form in ("v", ""))
    return DotInstruction("hvx", name, a, b, 4, vector, lanes=32, cost=2, word_spelling=word if has_word_form else "")


def _mma(a: DType, b: DType) -> MatrixInstruction:
    """The layouts are those of "Matrix Fragments for mma.m16n8k8", "…k16" and "…k32" in the PTX manual."""
    terms, kinds = 32 // a.bytes, [_PTX_TYPES.get(dtype, dtype.name) for dtype in (a, b)]
    total, register = ("f32", "f") if a.is_float else ("s32", "r")
    spelling = _TO_TF32 * (a is DType.f32) + _MMA.format(terms=terms, a=kinds[0], b=kinds[1], total=total, r=register)
    return MatrixInstruction(
        "mma",
        f"m16n8k{terms}_{'_'.join(dict.fromkeys(kinds))}",
        a,
        b,
        terms,
        spelling,
        rows=16,
        columns=8,
        group_size=4,
        row_offsets=(0, 8),
        a_words=((0, 0), (8, 0), (0, terms // 2), (8, terms // 2)),
        b_words=(0, terms // 2),
        cost=8,
    )


# The multiply and the add are one statement, so that the compiler cannot regroup the sums and run out of registers.
_PMADDWD = '__asm__("pmaddwd %2, %1; paddd %1, %0" : "+x"(total), "+x"(a) : "x"(b));\nreturn total;'
_VPMADDWD = """\
$T pairs;
__asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(total), "=v"(pairs) : "v"(a), "v"(b));
return total;"""

_SMLAL = """\
__asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(total) : "w"($convert(a, $i16)), "w"($convert(b, $i16)));
__asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(total) : "w"($convert(a >> 16, $i16)), "w"($convert(b >> 16, $i16)));
return total;"""

_PTX_TYPES = {DType.f32: "tf32", DType.i8: "s8"}
_TO_TF32 = "".join(
    f'asm("cvt.rna.tf32.f32 %0, %1;" : "=r"({word}) : "f"($as_float({word})));\n'
    for word in ("a0", "a1", "a2", "a3", "b0", "b1")
)
_MMA = """\
$T d;
asm volatile("mma.sync.aligned.m16n8k{terms}.row.col.{total}.{a}.{b}.{total} "
             "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%10, %11, %12, %13}};"
             : "={r}"(d.v[0]), "={r}"(d.v[1]), "={r}"(d.v[2]), "={r}"(d.v[3])
             : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "{r}"(c0), "{r}"(c1), "{r}"(c2), "{r}"(c3));
return d;"""

# Of the rows that fit, the first is preferred. `pmaddubsw` is absent because it saturates.
INSTRUCTIONS: list[Instruction] = [
    _vpdpbusd("avx512vnni", 16, "defined(__AVX512VNNI__) && defined(__AVX512VL__)", "", "v"),
    _vpdpbusd("avxvnni", 8, "defined(__AVXVNNI__)", "%{vex%} ", "x"),
    _pmaddwd("avx512bw", 16, "defined(__AVX512BW__)", _VPMADDWD),
    _pmaddwd("avx2", 8, "defined(__AVX2__)", _VPMADDWD),
    _pmaddwd("sse2", 4, "defined(__SSE2__)", _PMADDWD),
    _arm_dot("i8mm", "usdot", DType.u8, DType.i8, "MATMUL_INT8"),
    _arm_dot("dotprod", "sdot", DType.i8, DType.i8, "DOTPROD"),
    _arm_dot("dotprod", "udot", DType.u8, DType.u8, "DOTPROD"),
    DotInstruction("neon", "smlal", DType.i16, DType.i16, 2, _SMLAL, lanes=4, guard="defined(__aarch64__)"),
    _bf16_dot("avx512bf16", "vdpbf16ps", 16, "__AVX512BF16__", "vdpbf16ps %2, %1, %0", "v"),
    _bf16_dot("bf16", "bfdot", 4, "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC", "bfdot %0.4s, %1.8h, %2.8h", "w"),
    _vrmpy("vrmpyub", DType.u8, DType.u8, has_word_form=True),
    _vrmpy("vrmpybus", DType.u8, DType.i8, has_word_form=True),
    _vrmpy("vrmpyb", DType.i8, DType.i8, has_word_form=False),
    *(_mma(dtype, dtype) for dtype in (DType.f16, DType.bf16, DType.f32)),
    *(_mma(a, b) for a in (DType.i8, DType.u8) for b in (DType.i8, DType.u8)),
]
