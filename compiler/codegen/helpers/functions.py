"""Elementary functions, as vector code. docs/numerics.md states their errors."""

from compiler.codegen.helpers import exponentials32, exponentials64
from compiler.codegen.helpers.helper import Helper, lane_by_lane
from compiler.codegen.helpers.trigonometry import trigonometric_helper
from compiler.codegen.value_types import Type

_EXPONENTIALS = {32: exponentials32.HELPERS, 64: exponentials64.HELPERS}

# `decay` is exp(-|x|), which cannot overflow.
_SIGMOID = """\
$T e = $decay(x);
return $select(x < 0, e, $splat(1)) / (e + 1);"""

# The second term gives back what rounding the sum lost.
_LOG1P = """\
$T sum = x + 1, lost = (x - (sum - 1)) / sum;
return $signed_as($log(sum) + $select(lost == lost, lost, $splat(0)), x);"""


def function_helper(name: str, type: Type) -> Helper | None:
    if not type.is_float:
        return None
    if name in _EXPONENTIALS[type.bits]:
        return _EXPONENTIALS[type.bits][name]
    match name:
        case "sigmoid" | "log1p":
            return Helper("$T x", _SIGMOID if name == "sigmoid" else _LOG1P, vectors_only=True)
        case "rsqrt":
            return Helper("$T x", "return 1 / $sqrt(x);")
        case "sqrt" if type.lanes > 1:
            return Helper(
                "$T x", f"for (int lane = 0; lane < {type.lanes}; lane++) x[lane] = $math_sqrt(x[lane]);\nreturn x;"
            )
        case "sqrt":
            return Helper("$T x", "return $math_sqrt(x);")
        case "pow":  # in f64, no wider type is at hand to keep `10.0 ** k` exact
            return lane_by_lane(name, type, "$T a, $T b", "return $math_pow(a, b);")
    return trigonometric_helper(name, type)
