"""Helpers for Hexagon. Each vector fills one register, so a narrow element is extended to the width of its lane."""

from compiler.codegen.helpers.helper import Helper
from compiler.codegen.value_types import Type

REGISTER_BYTES = 128
FEWEST_LANES = 32

# An address is `phase` more than a multiple of `period`. With those and `bytes` constant, one branch is left.
PREAMBLE = """\
typedef int tw_hvx __attribute__((vector_size(128), may_alias));
typedef int tw_loose_hvx __attribute__((vector_size(128), aligned(1), may_alias));
#define HVX(name) __builtin_HEXAGON_V6_##name##_128B
#define TW_INLINE static inline __attribute__((always_inline, unused))
/* In integers: given __builtin_align_down, clang takes the line to start at `p` when it reuses a load. */
#define TW_LINE(p) ((tw_hvx *)((unsigned)(p) & -128))

/* Puts `bytes` from `p` at the start of a register, and touches only the aligned vectors that hold them. */
TW_INLINE tw_hvx tw_fetch(const char *p, int bytes, int period, int phase) {
  if (period == 128 && phase == 0) return *(const tw_hvx *)p;
  if (period == 128 && phase + bytes <= 128) return HVX(vror)(*(const tw_hvx *)(p - phase), phase);
  if (phase + bytes <= period) return HVX(vror)(*TW_LINE(p), (int)p);
  if (bytes == 128) return *(const tw_loose_hvx *)p;
  return HVX(valignb)(*TW_LINE(p + bytes - 1), *TW_LINE(p), (int)p);
}

TW_INLINE void tw_put_where(tw_hvx mask, tw_hvx *line, tw_hvx x) {
  HVX(vS32b_qpred_ai)(HVX(vandvrt)(mask, -1), line, x);
}

/* Writes the first `bytes` of `x`, whose content repeats every `repeat` bytes. */
TW_INLINE void tw_put(char *p, tw_hvx x, int bytes, int repeat, int period, int phase) {
  if (bytes == 128) {
    if (period == 128 && phase == 0) *(tw_hvx *)p = x;
    else *(tw_loose_hvx *)p = x;
    return;
  }
  int shift = period == 128 ? phase : (int)p;
  tw_hvx none = {0}, wanted = HVX(vandqrt)(HVX(pred_scalar2)(bytes), -1);
  if (period % repeat || phase % repeat) x = HVX(vlalignb)(x, x, shift);
  tw_put_where(HVX(vlalignb)(wanted, none, shift), period == 128 ? (tw_hvx *)(p - phase) : TW_LINE(p), x);
  if (phase + bytes > period) tw_put_where(HVX(vlalignb)(none, wanted, shift), TW_LINE(p + bytes - 1), x);
}
"""

# The instruction saturates the square of the least integer, where the language wraps it.
_FRACTION_PRODUCT = """\
$U rounded = ($U)HVX(vmpyowh_rnd_sacc)(HVX(vmpyewuh)(a, b), a, b);
return ($T)(rounded - ($U)($max(a, b) == -0x7fffffff - 1));"""

_ACCESS = "int bytes, int period, int phase"
_SUFFIXES = {8: "b", 16: "h"}


def is_register(type: Type) -> bool:
    return type.lanes >= FEWEST_LANES


def lane_bits(type: Type) -> int:
    return 8 * REGISTER_BYTES // type.lanes


def hvx_helper(name: str, type: Type) -> Helper | None:
    if name == "bits":
        return Helper("$T x", "return __builtin_bit_cast($U, x);", "$U")
    if name == "from_bits":
        return Helper("$U x", "return __builtin_bit_cast($T, x);")
    # Without `opaque`, clang makes `a > b ? a : b` into an instruction that drops NaN.
    if name in ("opaque", "rounded") and type.lanes == 1:
        return Helper("$T x", '__asm__("" : "+r"(x));\nreturn x;')
    if type.is_float and name in ("at_least", "at_most", "max", "min"):
        return _extreme(name, type)
    if not is_register(type):
        return None
    match name:
        case "splat":
            lane = "$bits@S(x)" if type.is_float else "x"
            return Helper("$S x", f"$T none = {{0}};\nreturn none + (__typeof__(none[0])){lane};")
        case "load":
            return Helper(f"const $S *p, {_ACCESS}", _load(type))
        case "store":
            return Helper(f"$S *p, $T x, {_ACCESS}", _store(type), "void")
        case "wrap":  # to the range of a type that is narrower than its lanes
            spare = lane_bits(type) - type.bits
            unsigned = f"$u{lane_bits(type)}"
            signed = f"return ($T)(({unsigned})x << {spare}) >> {spare};"
            return Helper("$T x", signed if type.element[0] == "i" else f"return x & {(1 << type.bits) - 1};")
        case "add_short_product":  # `b` fits in 16 bits, so one multiplication does
            return Helper("$T total, $T a, $T b", "return HVX(vmpyiewh_acc)(total, a, b);")
        case "fraction_product":
            return Helper("$T a, $T b", _FRACTION_PRODUCT)
    return None


def _extreme(name: str, type: Type) -> Helper:
    if type.lanes > 1:
        lanes = ", ".join(f"${name}@S(a[{lane}], b[{lane}])" for lane in range(type.lanes))
        return Helper("$T a, $T b", f"return ($T){{{lanes}}};")
    beats = ">" if name in ("at_least", "max") else "<"
    return Helper("$T a, $T b", f"return $opaque@i32((a != a) | (a {beats} b)) ? a : b;")


def _widths(type: Type) -> list[int]:
    """The widths, in bits, from which an element is doubled on its way from memory to its lane."""
    return [bits for bits in (8, 16) if type.bits <= bits < lane_bits(type)]


def _load(type: Type) -> str:
    """Neighbouring parts of one aligned vector share its load and its unpacking."""
    if not _widths(type):
        return "return ($T)tw_fetch((const char *)p, bytes, period, phase);"
    size, sign = type.bytes, "" if type.element[0] == "i" else "u"
    lines = [
        f"int part = period == 128 && phase % {size} == 0 ? phase / {size} : 0;",
        f"tw_hvx x = tw_fetch((const char *)p - part * {size}, bytes, period, phase - part * {size});",
    ]
    for bits in _widths(type):
        both = f"HVX(vunpack{sign}{_SUFFIXES[bits]})(x)"
        lines.append(f"x = part & {lane_bits(type) // bits // 2} ? HVX(hi)({both}) : HVX(lo)({both});")
    return "\n".join([*lines, "return ($T)x;"])


def _store(type: Type) -> str:
    packs = "".join(f"y = HVX(vpacke{_SUFFIXES[bits]})(y, y);\n" for bits in reversed(_widths(type)))
    return f"tw_hvx y = (tw_hvx)x;\n{packs}tw_put((char *)p, y, bytes, {type.bytes}, period, phase);"
