"""`exp`, `log` and the functions that are built on them, in f64. Coefficients are Chebyshev fits.

Where no comment says otherwise, the methods are those of `exponentials32`.
"""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.helpers.polynomials import polynomial

# (exp(r) - 1 - r) / r**2, for |r| <= ln(2) / 2.
_EXPM1 = (
    *(0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326084, 0.0013888888888883711),
    *(0.0001984126987500228, 2.480158732567746e-05, 2.755725517000089e-06, 2.755727347871858e-07),
    *(2.5105312729622103e-08, 2.09147553258932e-09),
)
# (2 atanh(s) / s - 2) / s**2 in s**2, for the s that `_LOGARITHM` makes.
_LOG = (
    *(0.666666666666667, 0.3999999999989889, 0.28571428626253836, 0.22222211089379496, 0.1818289243253687),
    *(0.15331611722055008, 0.14617807153417325),
)
# erf(a) / a in a**2, up to 1.
_ERF = (
    *(1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777, 0.0052239776071164225),
    *(-0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06),
    *(-1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10),
)
# (1 - erf(a)) * exp(a**2) in (a - 2.5) / (a + 2.5), for a from 1 to 6.
_ERFC = (
    *(0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782, 0.03992253907546523),
    *(-0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328, 0.0002283799633257643),
    *(-0.00012887483134837842, -3.4175718896856294e-05, 1.8596747731144528e-05, 7.499735050763299e-06),
    *(-2.2328516517555215e-06, -1.587633893127344e-06),
)
_LN2_HIGH, _LN2_LOW = "0x1.62e42feep-1", "0x1.a39ef35793c76p-33"


def _reduced(bias: int) -> str:
    """Statements after which exp(a) = 2**n * (1 + q), and the low bits of `biased` hold `n + bias`."""
    return f"""\
$T biased = a * 1.4426950408889634 + (0x1.8p52 + {bias}), n = biased - (0x1.8p52 + {bias});
$T r = a - n * {_LN2_HIGH};
r = r - n * {_LN2_LOW};
{polynomial("p", "r", _EXPM1, 64)}
$T q = r * r * p + r;"""


_EXPONENTIAL = f"""\
$T a = $at_most($at_least(x, $splat(-800)), $splat(710));
{_reduced(2046)}
return $scale(q + 1, n, biased);"""

_SCALE = """\
$U first = ($U)biased << 51 & 0x7ff0000000000000, second = (($U)biased << 52) - first;
return x * ($T)first * ($T)second;"""

_EXPONENTIAL_LESS_1 = f"""\
$T a = $at_most($at_least(x, $splat(-40)), $splat(710));
{_reduced(1022)}
$T half = ($T)(($U)biased << 52);
return $signed_as($select(n == 0, q, (half * q + (half - 0.5)) * 2), x);"""

_TANH = """\
$T e = $expm1($at_most($abs(x), $splat(20)) * 2);
return $signed_as(e / (e + 2), x);"""

_ERROR_FUNCTION = f"""\
$T a = $at_most($abs(x), $splat(6)), square = a * a, t = (a - 2.5) / (a + 2.5);
{polynomial("near", "square", _ERF, 64)}
{polynomial("far", "t", _ERFC, 64)}
return $signed_as($select(a < 1, a * near, 1 - far * $exp(-square)), x);"""

# x = 2**n * (1 + f), and log(1 + f) = 2 atanh(s) where s = f / (2 + f).
# AVX2 has no conversion from i64, so the exponent is put into the low bits of 2**52.
_LOGARITHM = f"""\
$I tiny = x < 0x1p-1022;
$U bits = ($U)$select(tiny, x * 0x1p54, x), exponent = (bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
$T n = ($T)(exponent | 0x4330000000000000) - $select(tiny, $splat(0x1p52 + 1077), $splat(0x1p52 + 1023));
$T f = ($T)(bits - ((exponent - 1023) << 52)) - 1, s = f / (f + 2), square = s * s;
{polynomial("p", "square", _LOG, 64)}
$T r = n * {_LN2_HIGH} + (f + (n * {_LN2_LOW} - s * (f - square * p)));
r = $select(x == 0, $splat(-$inf), $select(x < $inf, r, x));
return ($T)(($I)r | (x < 0));"""

_BODIES = {
    "exp": _EXPONENTIAL,
    "decay": "return $exp(-$abs(x));",
    "expm1": _EXPONENTIAL_LESS_1,
    "tanh": _TANH,
    "erf": _ERROR_FUNCTION,
    "log": _LOGARITHM,
}
HELPERS = {name: Helper("$T x", body, vectors_only=True) for name, body in _BODIES.items()}
HELPERS["scale"] = Helper("$T x, $T n, $T biased", _SCALE)
