"""Elementary functions. docs/numerics.md states their errors.

Coefficients are minimax fits for relative error, by Lawson's iteration, rounded to f32. They are listed from the
constant term up.
"""

from collections.abc import Sequence

from compiler.codegen.helpers.helper import Helper, lane_by_lane
from compiler.codegen.value_types import Type

# exp(r), for |r| <= ln(2) / 2.
_EXP = (1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283)
# (exp(2 r) - 1) / r, for |r| <= ln(2) / 4.
_EXPM1 = (2.0, 1.9999999, 1.3333235, 0.6666752, 0.26772922, 0.088848114)
# (log(1 + f) - f) / f**2, for 1 + f between sqrt(1/2) and sqrt(2).
_LOG = (-0.4999999, 0.3333395, -0.25001755, 0.19962072, -0.16570508, 0.14917974, -0.14307521, 0.08734841)
# erf(a) / a as a ratio of polynomials in a**2. It passes 1 where erf first rounds to 1.
_ERF_ABOVE = (1.1283792, 0.18583952, 0.052259054, 0.0035979638, 0.00028621109, 2.1554993e-06)
_ERF_BELOW = (1.0, 0.49802908, 0.11232466, 0.014633251, 0.0011310935, 3.9243747e-05)


def _polynomial(name: str, variable: str, coefficients: Sequence[float]) -> str:
    """Statements that declare `name`, by Horner's rule."""
    *rest, second, highest = coefficients
    lines = [f"$T {name} = {variable} * {highest}f + {second}f;"]
    lines += [f"{name} = {name} * {variable} + {coefficient}f;" for coefficient in reversed(rest)]
    return "\n".join(lines).replace("+ -", "- ")


# Adding 1.5 * 2**23 rounds to a whole number, and leaves that number in the low bits of the sum.
# ln(2) is subtracted in two parts, the first so short that its product with `n` is exact.
_BOUNDED_EXP = f"""\
$T biased = x * 1.442695f + (0x1.8p23f + 254), n = biased - (0x1.8p23f + 254);
$T r = x - n * 0.693359375f;
r = r + n * 0.00021219444f;
{_polynomial("p", "r", _EXP)}
return $scale(p, n, biased);"""

# Two factors, since 2**n alone would be out of range where the result is subnormal or nearly infinite.
_SCALE = """\
$U first = ($U)biased << 22 & 0x7f800000, second = (($U)biased << 23) - first;
return x * ($T)first * ($T)second;"""

# From exp(-|x|), which cannot overflow.
_SIGMOID = """\
$T e = {}(-$abs(x){});
return $select(x < 0, e, $splat(1)) / (e + 1);"""

# tanh(a) = e / (e + 2), where e = exp(2 a) - 1 is found without cancellation.
_TANH = f"""\
$T a = $at_most($abs(x), $splat(10));
$T biased = a * 2.88539f + (0x1.8p23f + 127), n = biased - (0x1.8p23f + 127), power = ($T)(($U)biased << 23);
$T r = a - n * 0.3465736f;
{_polynomial("p", "r", _EXPM1)}
$T scaled = r * power, e = scaled * p + (power - 1);
return $signed_as(e / (e + 2), x);"""

_ERF = f"""\
$T a = $at_most($abs(x), $splat(4)), square = a * a;
{_polynomial("p", "square", _ERF_ABOVE)}
{_polynomial("q", "square", _ERF_BELOW)}
return $signed_as($at_most(a * p / q, $splat(1)), x);"""

# x = 2**n * (1 + f). A subnormal's bits, read as an integer, are its value times 2**149.
_LOGARITHM = f"""\
$I tiny = x < 0x1p-126f;
$U bits = ($U)$select(tiny, $convert(($I)x, $T), x);
$I exponent = ($I)(bits - 0x3f3504f3) >> 23;
$T f = ($T)(bits - (($U)exponent << 23)) - 1, n = $convert(exponent - (tiny & 149), $T);
{_polynomial("p", "f", _LOG)}
$T r = n * 0.6931472f + (f * f * p + f);
r = $select(x == 0, $splat(-$inf), $select(x < $inf, r, x));
return ($T)(($I)r | (x < 0));"""

# Below -104 the result is 0. The bound is far lower, so that -inf stays clear of the slow path for subnormals.
_F32_BODIES = {
    "exp": "return $bounded_exp($at_most($at_least(x, $splat(-120)), $splat(89)));",
    "bounded_exp": _BOUNDED_EXP,
    "sigmoid": _SIGMOID.format("$bounded_exp($at_least", ", $splat(-120))"),
    "tanh": _TANH,
    "erf": _ERF,
    "log": _LOGARITHM,
}


def function_helper(name: str, type: Type) -> Helper | None:
    match name:
        case _ if type.element == "f32" and name in _F32_BODIES:
            return Helper("$T x", _F32_BODIES[name], vectors_only=True)
        case "scale":  # x * 2**n, where the low bits of `biased` hold n + 254
            return Helper("$T x, $T n, $T biased", _SCALE)
        case "rsqrt":
            return Helper("$T x", "return 1 / $sqrt(x);")
        case "sigmoid":
            return Helper("$T x", _SIGMOID.format("$exp", ""))
        case "sqrt" if type.lanes > 1:
            return Helper(
                "$T x", f"for (int lane = 0; lane < {type.lanes}; lane++) x[lane] = $math_sqrt(x[lane]);\nreturn x;"
            )
        case "sqrt" | "exp" | "log" | "tanh" | "erf" | "sin" | "cos":
            return lane_by_lane(name, type, "$T x", f"return $math_{name}(x);")
    return None
