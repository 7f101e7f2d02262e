"""Operators whose meaning differs from C's. None traps or is undefined, whatever its operands."""

from compiler.codegen.helpers.helper import Helper, lane_by_lane
from compiler.codegen.value_types import Type

_ONE, _TWO = "$T x", "$T a, $T b"

_INTEGER_FLOORDIV = """\
if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);
return a / b - (a % b != 0 && (a ^ b) < 0);"""

_INTEGER_MOD = """\
if (b == 0 || b == -1) return 0;
$T r = a % b;
return r != 0 && (r ^ b) < 0 ? r + b : r;"""

_UNSIGNED_POWER = """\
$U r = 1, square = ($U)a;
for ($U n = ($U)b; n; n >>= 1, square *= square)
  if (n & 1) r *= square;
return ($T)r;"""

_INTEGER_POWER = f"if (b < 0 && a != 1 && a != -1) return 0;\n{_UNSIGNED_POWER}"

# Flooring `a / b` would be wrong where the division rounds up to a whole number.
_FLOAT_FLOORDIV = """\
if (b == 0) return a / b;
$T r = $math_fmod(a, b), q = (a - r) / b;
if (r != 0 && (r < 0) != (b < 0)) q -= 1;
if (q == 0) return $math_copysign(0, a / b);
$T whole = $floor(q);
return q - whole > 0.5f ? whole + 1 : whole;"""

_FLOAT_MOD = """\
$T r = $math_fmod(a, b);
return r == 0 ? $math_copysign(0, b) : (r < 0) != (b < 0) ? r + b : r;"""

# The empty statement keeps the compiler from turning the branch back into selects.
_CLAMP = """\
if ($expect(($U)x <= ($U)last, 1)) return x;
__asm__ volatile("");
return x < 0 ? 0 : last;"""


def arithmetic_helper(name: str, type: Type) -> Helper | None:
    if name in ("max", "min"):
        return _extreme(name, type)
    if name in ("pow2", "pow3", "pow4"):
        product = {"pow2": "y * y", "pow3": "y * y * y", "pow4": "(y * y) * (y * y)"}[name]
        if type.is_float:
            return Helper("$T y", f"return {product};")
        return Helper(_ONE, f"$U y = ($U)x;\nreturn ($T)({product});")
    return (_float_helper if type.is_float else _unsigned_helper if type.is_unsigned else _signed_helper)(name, type)


def _extreme(name: str, type: Type) -> Helper:
    beats, bounded = (">", "at_least") if name == "max" else ("<", "at_most")
    if type.is_half:
        return Helper(_TWO, f"return $to_{type.element}@f32(${name}@f32($to_f32(a), $to_f32(b)));")
    if not type.is_float:
        return Helper(_TWO, f"return $select(a {beats} b, a, b);")
    # A true comparison is all ones, which is a NaN. It waits only for `b`, so it is off a reduction's critical path.
    return Helper(_TWO, f"return ($T)(($I)${bounded}(a, b) | (b != b));", vectors_only=True)  # a scalar would branch


def _unsigned_helper(name: str, type: Type) -> Helper | None:
    bodies = {"floordiv": "return b ? a / b : 0;", "mod": "return b ? a % b : 0;", "pow": _UNSIGNED_POWER}
    if name in bodies:
        return lane_by_lane(name, type, _TWO, bodies[name])
    return Helper(_ONE, "return x;") if name == "abs" else None


def _signed_helper(name: str, type: Type) -> Helper | None:
    sign = f"$T sign = x >> {type.bits - 1};\n"
    match name:
        case "abs":
            return Helper(_ONE, sign + "return ($T)(($U)(x ^ sign) - ($U)sign);")
        case "clamp":  # of a scalar index, to a `last` that is not negative; one predicted branch beats two selects
            return Helper("$T x, $T last", _CLAMP)
        case "quotient":  # by a positive constant
            return Helper("$T x, $S d", sign + f"return ($T)(($U)(x ^ sign) / ($u{type.bits}x1)d) ^ sign;")
        case "remainder":
            return Helper("$T x, $S d", f"return ($T)(($U)x - ($U)$quotient(x, d) * ($u{type.bits}x1)d);")
        case "fraction_product":
            return lane_by_lane(name, type, _TWO, "return ($T)((($i64)a * b + 0x40000000) >> 31);")
        case "floordiv":
            return lane_by_lane(name, type, _TWO, _INTEGER_FLOORDIV)
        case "mod":
            return lane_by_lane(name, type, _TWO, _INTEGER_MOD)
        case "pow":
            return lane_by_lane(name, type, _TWO, _INTEGER_POWER)
    return None


def _float_helper(name: str, type: Type) -> Helper | None:
    match name:
        case "at_least" | "at_most":  # `x` if either is NaN, or any NaN
            return Helper("$T x, $T bound", f"return $select(bound {'>' if name == 'at_least' else '<'} x, bound, x);")
        case "rounded":  # the compiler cannot see where the result came from, so it fuses nothing with that
            return Helper(_ONE, "volatile $T stored = x;\nreturn stored;")
        case "abs" if type.lanes == 1:
            return Helper(_ONE, "return $math_fabs(x);")
        case "abs":
            return Helper(_ONE, f"return ($T)(($I)x & {(1 << type.bits - 1) - 1:#x});")
        case "signed_as":  # for a magnitude whose sign bit is clear, or already right
            return Helper("$T magnitude, $T x", "return ($T)(($I)magnitude | (($I)x ^ ($I)$abs(x)));")
        case "round":  # from this size up every float is whole, so adding it rounds
            whole = f"0x1p{23 if type.bits == 32 else 52}f"
            body = f"$T a = $abs(x);\nreturn $select(a < {whole}, $signed_as(a + {whole} - {whole}, x), x);"
            return Helper(_ONE, body, vectors_only=True)
        case "floor":
            return Helper(_ONE, "$T r = $round(x);\nreturn $select(r > x, r - 1, r);", vectors_only=True)
        case "ceil":
            return Helper(_ONE, "return -$floor(-x);", vectors_only=True)
        case "tf32":
            return Helper(_ONE, "return $select(x == x, ($T)((($U)x + 0x1000) & 0xffffe000), x);", vectors_only=True)
        case "floordiv":
            return lane_by_lane(name, type, _TWO, _FLOAT_FLOORDIV)
        case "mod":
            return lane_by_lane(name, type, _TWO, _FLOAT_MOD)
    return None
