"""Conversions that a C cast would get wrong. `to_i32` for `f32x8` takes an `f32x8` and gives an `i32x8`."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.value_types import Type
from compiler.ir.dtypes import DType

_F16_TO_F32 = """\
$u32 bits = $convert(x, $u32), size = (bits & 0x7fff) << 13;
$u32 normal = size + (112 << 23), subnormal = ($u32)(($f32)(size + (113 << 23)) - 0x1p-14f);
$u32 finite = $select@u32(size < 0x00800000, subnormal, normal);
return ($f32)($select@u32(size < 0x0f800000, finite, size | 0x7f800000) | (bits & 0x8000) << 16);"""

# Adding 0.5 rounds away the bits that a subnormal cannot hold.
_F32_TO_F16 = """\
$U size = ($U)x & 0x7fffffff;
$U normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13, subnormal = ($U)(($T)size + 0.5f) - 0x3f000000;
$U finite = $select@U(size < 0x38800000, subnormal, normal), special = 0x7c00 | (($U)(x != x) & 0x200);
return $convert($select@U(size < 0x47800000, finite, special) | (($U)x >> 16 & 0x8000), $f16);"""

_F32_TO_BF16 = """\
$U bits = ($U)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
return $convert($select@U(x == x, rounded, bits | 0x00400000) >> 16, $bf16);"""

# An inexact result gets an odd last bit, so that rounding it again to a narrower type is as good as rounding once.
_F64_TO_ODD_F32 = """\
$f32 nearest = $convert(x, $f32);
$T back = $convert(nearest, $T);
$i32 inexact = $convert(back != x, $i32), too_large = $convert($abs(back) > $abs(x), $i32);
return ($f32)((($u32)nearest + ($u32)too_large) | ($u32)(inexact & 1));"""


def conversion_helper(name: str, type: Type) -> Helper | None:
    if not name.startswith("to_"):
        return None
    target = name.removeprefix("to_")
    match type.element, target:
        case "f16", "f32":
            body = _F16_TO_F32
        case "bf16", "f32":
            body = "return ($f32)($convert(x, $u32) << 16);"
        case "f32", "f16":
            body = _F32_TO_F16
        case "f32", "bf16":
            body = _F32_TO_BF16
        case "f64", "odd":
            body, target = _F64_TO_ODD_F32, "f32"
        case _:
            return _saturate(type, DType(target))
    return Helper("$T x", body, f"${target}", vectors_only=True)


def _saturate(type: Type, target: DType) -> Helper:
    least, greatest = target.limits
    result = f"${target.name}"
    low, limit = f"{least}.0f", f"0x1p{greatest.bit_length()}f"
    high, minimum = f"{greatest:#x}", f"-{greatest:#x} - 1" if least else "0"
    if type.lanes == 1:
        body = f"return x != x ? 0 : x >= {limit} ? {high} : x <= {low} ? {minimum} : ({result})x;"
    elif target.bits < type.bits:  # then the float holds both limits exactly
        clamped = f"$at_most($at_least(x, $splat({low})), $splat({greatest}))"
        word = result if target is DType.u32 else "$i32"
        body = f"return $convert($convert(($T)(($I){clamped} & (x == x)), {word}), {result});"
    else:
        body = (
            f"$T inside = ($T)(($I)$at_least(x, $splat({low})) & (x < {limit}));\n"
            f"return $convert(inside, {result}) | ($convert(x >= {limit}, {result}) & {high});"
        )
    return Helper("$T x", body, result)
