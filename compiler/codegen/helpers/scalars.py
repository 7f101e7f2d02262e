"""Conversions for machines whose floats are never in vectors. The dialect supplies `bits` and `from_bits`."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.value_types import Type

_F16_TO_F32 = """\
$u32 size = ($u32)(x & 0x7fff) << 13;
$u32 subnormal = $bits@f32($from_bits@f32(size + (113 << 23)) - 0x1p-14f);
$u32 bits = size < 0x00800000 ? subnormal : size < 0x0f800000 ? size + (112 << 23) : size | 0x7f800000;
return $from_bits@f32(bits | ($u32)(x & 0x8000) << 16);"""

# Adding 0.5 rounds away the bits that a subnormal cannot hold.
_F32_TO_F16 = """\
$U size = $bits(x) & 0x7fffffff, sign = $bits(x) >> 16 & 0x8000;
if (size >= 0x47800000) return sign | (x != x ? 0x7e00 : 0x7c00);
if (size < 0x38800000) return sign | ($bits($from_bits(size) + 0.5f) - 0x3f000000);
return sign | (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;"""

_F32_TO_BF16 = """\
$U bits = $bits(x);
return (x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x00400000) >> 16;"""

# An inexact result gets an odd last bit, so that rounding it again to a narrower type is as good as rounding once.
_F64_TO_ODD_F32 = """\
$f32 nearest = ($f32)x;
return $from_bits@f32(($bits@f32(nearest) - ($abs(nearest) > $abs(x))) | (nearest != x));"""

_CONVERSIONS = {
    ("f16", "to_f32"): Helper("$T x", _F16_TO_F32, "$f32"),
    ("bf16", "to_f32"): Helper("$T x", "return $from_bits@f32(($u32)x << 16);", "$f32"),
    ("f32", "to_f16"): Helper("$T x", _F32_TO_F16, "$f16"),
    ("f32", "to_bf16"): Helper("$T x", _F32_TO_BF16, "$bf16"),
    ("f32", "tf32"): Helper("$T x", "return x == x ? $from_bits(($bits(x) + 0x1000) & 0xffffe000) : x;"),
    ("f64", "to_odd"): Helper("$T x", _F64_TO_ODD_F32, "$f32"),
}


def scalar_helper(name: str, type: Type) -> Helper | None:
    return _CONVERSIONS.get((type.name, name))
