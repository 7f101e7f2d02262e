"""CUDA, HIP and OpenCL C. A thread computes on scalars; a vector is a struct that is loaded or stored whole."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from compiler.codegen.dialect import Dialect
from compiler.codegen.helpers import PORTABLE, Helper
from compiler.codegen.helpers.ptx import ptx_helper
from compiler.codegen.helpers.scalars import scalar_helper
from compiler.codegen.value_types import Type
from compiler.machine import Machine

_CUDA = {
    "entry": 'extern "C" __global__ void __launch_bounds__({}) ',
    "inline": "static __device__ __forceinline__",
    "restrict": "__restrict__",
    "aligned": "__align__({})",
    "shared": "__shared__",
    "dynamic": "extern __shared__ __align__(128) char tw_shared[];",
    "wait": "__syncthreads();",
    "block": "blockIdx.x",
    "thread": "threadIdx.x",
    "long": "long long",
    "suffix64": "LL",
    "inf": "__uint_as_float(0x7f800000)",
    "nan": "__uint_as_float(0x7fc00000)",
    "as_bits": "__float_as_uint",
    "as_float": "__uint_as_float",
}
_HIP = _CUDA | {"aligned": "__attribute__((aligned({})))", "dynamic": ""}
_OPENCL = _HIP | {
    "entry": "__kernel __attribute__((reqd_work_group_size({}, 1, 1))) void ",
    "inline": "static inline",
    "restrict": "restrict",
    "shared": "__local",
    "in_shared": "__local ",
    "in_global": "__global ",
    "wait": "barrier(CLK_LOCAL_MEM_FENCE);",
    "block": "get_group_id(0)",
    "thread": "get_local_id(0)",
    "long": "long",
    "suffix64": "L",
    "inf": "INFINITY",
    "nan": "NAN",
    "as_bits": "as_uint",
    "as_float": "as_float",
}
_FLOAT_WORDS = {
    "f32": {"letter": "f", "float": "float", "bits": "uint"},
    "f64": {"letter": "d", "float": "double", "bits": "ulong"},
}
_UNARY_LIBRARY = ("floor", "ceil", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")
_LIBRARY = {"round": "rint"} | {name: name for name in _UNARY_LIBRARY}


@dataclass(frozen=True)
class GpuLanguage:
    """What differs between the GPUs' languages: their words, and the bodies of four helpers."""

    words: Mapping[str, str]
    to_f32: str  # from f16
    to_f16: str
    rounded: str  # hides a value from the compiler, so that the product that made it is not fused with an add
    exchange: str = ""  # needed only for machines with the feature "shuffle"
    f32_suffix: str = "f"  # of the math library's functions
    preamble: str = ""

    def dialect(self, machine: Machine) -> Dialect:
        return Dialect(
            self.preamble,
            self.words,
            partial(_typedef, self.words),
            lambda name, type: name + self.f32_suffix * (type.bits == 32),
            lambda name, type: [],
            machine,
            (partial(_helper, self), ptx_helper, scalar_helper, *PORTABLE),
            narrow_indices=True,
        )


CUDA = GpuLanguage(
    _CUDA,
    to_f32='$f32 r;\nasm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x));\nreturn r;',
    to_f16='$f16 r;\nasm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x));\nreturn r;',
    # ptxas sees through empty assembly and through `__fmul_rn(x, 1)`, but keeps an add that names its rounding.
    rounded="#ifdef __CUDA_ARCH__\nx = __{letter}add_rn(x, -0.0f);\n#endif\nreturn x;",
    exchange="return __shfl_xor_sync(~0u >> (32 - width) << (threadIdx.x & (32 - width)), x, distance);",
)
HIP = GpuLanguage(
    _HIP,
    to_f32="return __builtin_bit_cast(_Float16, x);",
    to_f16="return __builtin_bit_cast($f16, (_Float16)x);",
    rounded='__asm__("" : "+v"(x));\nreturn x;',
    exchange="return __shfl_xor(x, distance);",
)
OPENCL = GpuLanguage(
    _OPENCL,
    to_f32="return vload_half(0, (const half *)&x);",
    to_f16="$f16 r;\nvstore_half_rte(x, 0, (half *)&r);\nreturn r;",
    # OpenCL has no assembly. Its launches have one dimension, so the second group number is a 0 that no compiler knows.
    rounded="return as_{float}(as_{bits}(x) ^ ($U)get_group_id(1));",
    f32_suffix="",
    preamble="#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n",
)


def _typedef(words: Mapping[str, str], type: Type) -> str:
    if type.is_float:
        base = "float" if type.bits == 32 else "double"
    else:
        size = {8: "char", 16: "short", 32: "int", 64: words["long"]}[type.bits]
        base = f"{'signed' if type.is_mask or type.element[0] == 'i' else 'unsigned'} {size}"
    if type.lanes > 1:
        base = f"struct {words['aligned'].format(type.bytes)} {{ {base} v[{type.lanes}]; }}"
    return f"typedef {base} {type.name};"


def _helper(language: GpuLanguage, name: str, type: Type) -> Helper | None:
    match name, type.element:
        case "pack", _:
            lanes = [f"x{lane}" for lane in range(type.lanes)]
            return Helper(", ".join(f"$S {x}" for x in lanes), f"$T r = {{{{{', '.join(lanes)}}}}};\nreturn r;")
        case "word", "f32":
            return Helper("$T x", "return $bits(x);", "$u32")
        case "word", _:
            parts = [f"($u32)($U)x{n} << {n * type.bits}" for n in range(4 // type.bytes)]
            return Helper(", ".join(f"$T x{n}" for n in range(len(parts))), f"return {' | '.join(parts)};", "$u32")
        case "swizzle", _:
            return Helper("$T offset, int shift, int mask", "return offset ^ (offset >> shift & mask);")
        case "bits", _:
            return Helper("$T x", "return $as_bits(x);", "$U")
        case "from_bits", _:
            return Helper("$U x", "return $as_float(x);")
        case "to_f32", "f16":
            return Helper("$T x", language.to_f32, "$f32")
        case "to_f16", "f32":
            return Helper("$T x", language.to_f16, "$f16")
        case "max" | "min", "f32" | "f64":
            return Helper("$T a, $T b", f"return (a != a) | (a {'>' if name == 'max' else '<'} b) ? a : b;")
        case "pow" | "atan2", "f32" | "f64":
            return Helper("$T a, $T b", f"return $math_{name}(a, b);")
        case "sigmoid", _:
            return Helper("$T x", "$T e = $exp(-$abs(x));\nreturn (x < 0 ? e : 1) / (e + 1);")
        case "rounded", element:
            return Helper("$T x", language.rounded.format_map(_FLOAT_WORDS[element]))
        case "exchange", _:
            return Helper("$T x, int distance, int width", language.exchange)
    return Helper("$T x", f"return $math_{_LIBRARY[name]}(x);") if name in _LIBRARY else None
