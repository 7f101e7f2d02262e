"""What differs between the languages of the C family."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from compiler.codegen.helpers import PORTABLE, HelperSource
from compiler.codegen.intrinsics import Intrinsics, intrinsics_for
from compiler.codegen.value_types import Type
from compiler.machine import Machine


@dataclass(frozen=True)
class Dialect:
    """`words` are spellings by name, which a helper's text reaches as `$name`. Some are format strings."""

    preamble: str
    words: Mapping[str, str]
    typedef: Callable[[Type], str]
    math_function: Callable[[str, Type], str]
    intrinsics: Intrinsics
    machine: Machine
    helpers: tuple[HelperSource, ...] = PORTABLE  # the first that has a helper gives it
    narrow_indices: bool = False  # 64-bit arithmetic is slow, so indices have 32 bits where that is proven enough
    build_line: str = ""  # a command that builds the source, for its first comment and its header
    compilers: str = ""  # the compilers that accept the source, in words


_C_PREAMBLE = """\
#pragma GCC diagnostic ignored "-Wpsabi" /* vectors pass only between inlined functions */
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-variable"
"""

_C_WORDS = {
    "inline": "static inline __attribute__((always_inline, unused))",
    "outlined": "static __attribute__((noinline))",
    "restrict": "__restrict",
    "aligned": "__attribute__((aligned({})))",
    "shuffle": "__builtin_shufflevector",
    "convert": "__builtin_convertvector",
    "inf": "__builtin_inff()",
    "nan": '__builtin_nanf("")',
    "suffix64": "LL",
    "expect": "__builtin_expect",
    "prefetch": "__builtin_prefetch({});",
    "early_prefetch": "__builtin_prefetch({}, 0, 2);",
    "barrier": '__asm__ volatile("" ::: "memory");',
    "atomic_load": "__atomic_load_n({}, __ATOMIC_RELAXED)",
    "atomic_add": "__atomic_fetch_add({}, {}, __ATOMIC_RELAXED)",
}

_C_SIGNED = {8: "signed char", 16: "short", 32: "int", 64: "__INT64_TYPE__"}
_C_UNSIGNED = {8: "unsigned char", 16: "unsigned short", 32: "unsigned", 64: "__UINT64_TYPE__"}


def _c_typedef(type: Type) -> str:
    """Buffers of different types reuse the same memory, and a vector may start at any element."""
    if type.is_float:
        base = "float" if type.bits == 32 else "double"
    else:
        base = (_C_SIGNED if type.is_mask or type.element[0] == "i" else _C_UNSIGNED)[type.bits]
    vector = f"vector_size({type.bytes}), aligned({type.bits // 8}), " if type.lanes > 1 else ""
    return f"typedef {base} {type.name} __attribute__(({vector}may_alias));"


def _c_math_function(name: str, type: Type) -> str:
    return f"__builtin_{name}{'f' if type.bits == 32 else ''}"


def c_dialect(machine: Machine) -> Dialect:
    """C with the vector extensions that gcc (from version 12) and clang share."""
    return Dialect(
        _C_PREAMBLE,
        _C_WORDS,
        _c_typedef,
        _c_math_function,
        intrinsics_for(machine),
        machine,
        build_line=build_line("cc", feature_flags(machine)),
        compilers="gcc 12 or later, or clang",
    )


def build_line(compiler: str, flags: Sequence[str]) -> str:
    return " ".join([compiler, "-O2 -ffp-contract=fast -fno-math-errno", *flags, "-c"])


def feature_flags(machine: Machine) -> list[str]:
    """The flags with which gcc and clang may use a CPU's instruction sets, and no others."""
    if machine.architecture == "aarch64":
        extensions = "".join(f"+{feature}" for feature in machine.features if feature != "neon")
        return [f"-march=armv8.2-a{extensions}"] if extensions else []
    return [f"-m{feature}" for feature in machine.features if feature != "sse2"]
