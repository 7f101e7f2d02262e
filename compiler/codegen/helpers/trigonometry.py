"""`sin`, `cos` and `atan2`, in f32 and f64. Coefficients are Chebyshev fits, by the width of the type."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.helpers.polynomials import polynomial
from compiler.codegen.value_types import Type

# sin(r) / r and cos(r) in r**2, for |r| <= pi / 4.
_SINE = {
    32: (1.0, -0.16666664, 0.008332747, -0.00019587639),
    64: (
        *(1.0, -0.16666666666666666, 0.008333333333330936, -0.00019841269836740532, 2.7557316093198404e-06),
        *(-2.5051129896450185e-08, 1.5917988979397435e-10),
    ),
}
_COSINE = {
    32: (1.0, -0.5, 0.04166665, -0.0013887587, 2.4463452e-05),
    64: (
        *(1.0, -0.5, 0.04166666666666664, -0.0013888888888880734, 2.480158729366189e-05, -2.7557315555381283e-07),
        *(2.0875885001628906e-09, -1.136789634714201e-11),
    ),
}
# (atan(t) / t - 1) / t**2 in t**2, for t up to 1.
_ARCTANGENT = {
    32: (
        *(-0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154, 0.013507771),
        -0.0023869972,
    ),
    64: (
        *(-0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799, -0.09090908969557403),
        *(0.07692305354678655, -0.06666636435777692, 0.05882074956371294, -0.05261265735709454, 0.04752086773576656),
        *(-0.04308119655330471, 0.03872640214042632, -0.033750132001619734, 0.027567942297344678),
        *(-0.020238706986393514, 0.012756172907694298, -0.006575683344151699, 0.002622977891906089),
        *(-0.0007518472526973822, 0.0001368724853148122, -1.1832505417555692e-05),
    ),
}
# These add up to pi / 2. All but the last have 33 bits, so their products with a whole number up to 2**20 are exact.
_RIGHT_ANGLE = {
    32: ("0x1.921fb544p0", "0x1.0b4611a626331p-34"),
    64: ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2e037073p-69"),
}


def trigonometric_helper(name: str, type: Type) -> Helper | None:
    match name:
        case "sin" | "cos":
            return Helper("$T x", _wave(name, type), vectors_only=True)
        case "atan2":
            return Helper("$T y, $T x", _angle(type.bits), vectors_only=True)
    return None


def _wave(name: str, type: Type) -> str:
    """x = n * pi / 2 + r, worked out in f64. A larger argument would need more bits of pi, and goes to the library.

    Both functions need both polynomials, so `sin` and `cos` of one value share nearly all of their work.
    """
    bits = type.bits
    return f"""\
$f64 wide = $convert(x, $f64), biased = wide * 0.6366197723675814 + 0x1.8p52, n = biased - 0x1.8p52;
{" ".join(f"wide = wide - n * {part};" for part in _RIGHT_ANGLE[bits])}
$T r = $convert(wide, $T), square = r * r;
$U quadrant = $convert(($u64)biased, $U){" + 1" * (name == "cos")};
{polynomial("sine", "square", _SINE[bits], bits)}
{polynomial("cosine", "square", _COSINE[bits], bits)}
$T y = ($T)(($U)$select((quadrant & 1) == 0, r * sine, cosine) ^ ((quadrant & 2) << {bits - 2}));
$I is_far = $abs(x) > 0x1p20f;
if (__builtin_expect($any(is_far), 0)) {{
  #pragma GCC unroll 1
  for (int lane = 0; lane < {type.lanes}; lane++)
    if (is_far[lane]) y[lane] = $math_{name}(x[lane]);
}}
return y;"""


def _angle(bits: int) -> str:
    """From the smaller size over the larger. Two zeros count as a ratio of 0, and two infinities as one of 1."""
    right = f"1.5707963267948966{'f' * (bits == 32)}"
    return f"""\
$T rise = $abs(y), run = $abs(x);
$I is_steep = rise > run;
$T t = $select(is_steep, run, rise) / $select(is_steep, rise, run);
t = $select(rise == run, $select(run == 0, run, $splat(1)), t);
$T square = t * t;
{polynomial("p", "square", _ARCTANGENT[bits], bits)}
$T angle = t * square * p + t;
angle = $select(is_steep, {right} - angle, angle);
return $signed_as($select(($I)x < 0, 2 * {right} - angle, angle), y);"""
