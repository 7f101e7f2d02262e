"""`exp`, `log` and the functions that are built on them, in f32. Coefficients are minimax or Chebyshev fits."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.helpers.polynomials import polynomial

# exp(r), for |r| <= ln(2) / 2.
_EXP = (1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283)
# (exp(2 r) - 1) / r, for |r| <= ln(2) / 4.
_TWICE_EXPM1 = (2.0, 1.9999999, 1.3333235, 0.6666752, 0.26772922, 0.088848114)
# (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2.
_EXPM1 = (0.5, 0.16666576, 0.041666552, 0.008363233, 0.001392625)
# (log(1 + f) - f) / f**2, for 1 + f between sqrt(1/2) and sqrt(2).
_LOG = (-0.4999999, 0.3333395, -0.25001755, 0.19962072, -0.16570508, 0.14917974, -0.14307521, 0.08734841)
# erf(a) / a as a ratio of polynomials in a**2. It passes 1 where erf first rounds to 1.
_ERF_ABOVE = (1.1283792, 0.18583952, 0.052259054, 0.0035979638, 0.00028621109, 2.1554993e-06)
_ERF_BELOW = (1.0, 0.49802908, 0.11232466, 0.014633251, 0.0011310935, 3.9243747e-05)

# Adding 1.5 * 2**23 rounds to a whole number, and leaves that number in the low bits of the sum.
# ln(2) is subtracted in two parts, the first so short that its product with `n` is exact.
_BOUNDED_EXP = f"""\
$T biased = x * 1.442695f + (0x1.8p23f + 254), n = biased - (0x1.8p23f + 254);
$T r = x - n * 0.693359375f;
r = r + n * 0.00021219444f;
{polynomial("p", "r", _EXP, 32)}
return $scale(p, n, biased);"""

# Two factors, since 2**n alone would be out of range where the result is subnormal or nearly infinite.
_SCALE = """\
$U first = ($U)biased << 22 & 0x7f800000, second = (($U)biased << 23) - first;
return x * ($T)first * ($T)second;"""

# tanh(a) = e / (e + 2), where e = exp(2 a) - 1 is found without cancellation.
_TANH = f"""\
$T a = $at_most($abs(x), $splat(10));
$T biased = a * 2.88539f + (0x1.8p23f + 127), n = biased - (0x1.8p23f + 127), power = ($T)(($U)biased << 23);
$T r = a - n * 0.3465736f;
{polynomial("p", "r", _TWICE_EXPM1, 32)}
$T scaled = r * power, e = scaled * p + (power - 1);
return $signed_as(e / (e + 2), x);"""

_ERF = f"""\
$T a = $at_most($abs(x), $splat(4)), square = a * a;
{polynomial("p", "square", _ERF_ABOVE, 32)}
{polynomial("q", "square", _ERF_BELOW, 32)}
return $signed_as($at_most(a * p / q, $splat(1)), x);"""

# x = 2**n * (1 + f). A subnormal's bits, read as an integer, are its value times 2**149.
_LOGARITHM = f"""\
$I tiny = x < 0x1p-126f;
$U bits = ($U)$select(tiny, $convert(($I)x, $T), x);
$I exponent = ($I)(bits - 0x3f3504f3) >> 23;
$T f = ($T)(bits - (($U)exponent << 23)) - 1, n = $convert(exponent - (tiny & 149), $T);
{polynomial("p", "f", _LOG, 32)}
$T r = n * 0.6931472f + (f * f * p + f);
r = $select(x == 0, $splat(-$inf), $select(x < $inf, r, x));
return ($T)(($I)r | (x < 0));"""

# exp(x) - 1 = 2**n * q + (2**n - 1). It is worked out halved, since 2**n alone may overflow where that does not.
_EXPONENTIAL_LESS_1 = f"""\
$T a = $at_most($at_least(x, $splat(-20)), $splat(89));
$T biased = a * 1.442695f + (0x1.8p23f + 126), n = biased - (0x1.8p23f + 126), half = ($T)(($U)biased << 23);
$T r = a - n * 0.693359375f;
r = r + n * 0.00021219444f;
{polynomial("p", "r", _EXPM1, 32)}
$T q = r * r * p + r;
return $signed_as($select(n == 0, q, (half * q + (half - 0.5f)) * 2), x);"""

# In f64, the logarithm's error stays far below an f32's last place, so a result that f32 can hold is exact.
_POWER = """\
$T size = $convert($exp@f64($convert(b, $f64) * $log@f64($convert($abs(a), $f64))), $T);
$I is_whole = $round(b) == b, is_odd = is_whole & ($round(b * 0.5f) * 2 != b);
size = $select((b == 0) | (($abs(a) == 1) & ((b == b) | (a > 0))), $splat(1), size);
$I is_complex = (a < 0) & (a > -$inf) & ~is_whole;
return ($T)(($I)$select(is_odd, $signed_as(size, a), size) | is_complex);"""

# Below -104 `exp` is 0. The bound is far lower, so that -inf stays clear of the slow path for subnormals.
_BODIES = {
    "exp": "return $bounded_exp($at_most($at_least(x, $splat(-120)), $splat(89)));",
    "bounded_exp": _BOUNDED_EXP,
    "decay": "return $bounded_exp($at_least(-$abs(x), $splat(-120)));",
    "expm1": _EXPONENTIAL_LESS_1,
    "tanh": _TANH,
    "erf": _ERF,
    "log": _LOGARITHM,
}
HELPERS = {name: Helper("$T x", body, vectors_only=True) for name, body in _BODIES.items()}
HELPERS["scale"] = Helper("$T x, $T n, $T biased", _SCALE)  # x * 2**n, where the low bits of `biased` hold n + 254
HELPERS["pow"] = Helper("$T a, $T b", _POWER, vectors_only=True)
