"""Building, choosing, loading and storing vectors."""

from compiler.codegen.helpers.helper import Helper, half, lane_list
from compiler.codegen.value_types import Type


def vector_helper(name: str, type: Type) -> Helper | None:
    stem = name.rstrip("0123456789")
    match stem:
        case "splat":
            return Helper("$S x", "return x;" if type.lanes == 1 else f"return ($T){{{', '.join('x' * type.lanes)}}};")
        case "select" if type.lanes == 1:
            return Helper("int condition, $T a, $T b", "return condition ? a : b;")
        case "select":
            return Helper("$I mask, $T a, $T b", "return ($T)((mask & ($I)a) | (~mask & ($I)b));")
        case "any":
            return Helper("$I mask", _any(type), "int")
        case "load":
            return Helper("const $S *p", _partial_load(type, int(name.removeprefix(stem))))
        case "store":
            return Helper("$S *p, $T x", _partial_store(type, int(name.removeprefix(stem))), "void")
        case "masked_load":
            return Helper("const $S *p, int n", _masked_load(type))
        case "masked_store":
            return Helper("$S *p, $T x, int n", _masked_store(type), "void")
        case "stream":
            return Helper("$S *p, $T x", "*($T *)p = x;", "void")
        case "pin":  # its value is made here, in a register, and not earlier or later
            return Helper("$T x", "return x;")
        case "accumulate":
            return Helper("$T total, $T a, $T b", "return $pin(total + a * b);")
        case "fence":  # orders streaming stores before later ones
            return Helper("void", "", "void")
    return None


def _any(type: Type) -> str:
    if type.lanes == 2:
        return "return (mask[0] | mask[1]) != 0;"
    lower, upper = (half("mask", type.lanes, part) for part in (False, True))
    return f"return $any@{type.times(type.lanes // 2)}({lower} | {upper});"


def _partial_load(type: Type, active: int) -> str:
    """Halves are loaded whole where they can be, so it takes one load for each set bit of `active`."""
    if type.lanes == 2:
        return "return ($T){p[0], 0};"
    part = type.times(type.lanes // 2)

    def piece(pointer: str, count: int) -> str:
        if count >= part.lanes:
            return f"*(const ${part} *){pointer}"
        return f"$load{count}@{part}({pointer})" if count > 0 else f"(${part}){{0}}"

    upper = piece(f"&p[{part.lanes}]", active - part.lanes)
    return f"return $shuffle({piece('p', active)}, {upper}, {lane_list(0, type.lanes)});"


def _partial_store(type: Type, active: int) -> str:
    """Plain stores of pieces, because masked stores are slow on AMD's processors."""
    lines, first = [], 0
    for lanes in (1 << bit for bit in reversed(range(active.bit_length())) if active >> bit & 1):
        if lanes == 1:
            lines.append(f"p[{first}] = x[{first}];")
        else:
            lines.append(f"*(${type.times(lanes)} *)&p[{first}] = $shuffle(x, x, {lane_list(first, lanes)});")
        first += lanes
    return "\n".join(lines)


def _masked_load(type: Type) -> str:
    """Loads the first `n` lanes, and at least one. Of the two halves, only one can be partial."""
    if type.lanes == 2:
        return "return ($T){p[0], n > 1 ? p[1] : 0};"
    part, lanes = type.times(type.lanes // 2), lane_list(0, type.lanes)
    return (
        f"int whole = n > {part.lanes} ? {part.lanes} : 0;\n"
        f"${part} last = $masked_load@{part}(p + whole, n - whole);\n"
        f"if (whole) return $shuffle(*(const ${part} *)p, last, {lanes});\n"
        f"return $shuffle(last, (${part}){{0}}, {lanes});"
    )


def _masked_store(type: Type) -> str:
    if type.lanes == 2:
        return "p[0] = x[0];\nif (n > 1) p[1] = x[1];"
    part, upper = type.times(type.lanes // 2), half("x", type.lanes, True)
    return (
        f"${part} last = {half('x', type.lanes, False)};\n"
        f"if (n > {part.lanes}) *(${part} *)p = last, last = {upper}, p += {part.lanes}, n -= {part.lanes};\n"
        f"$masked_store@{part}(p, last, n);"
    )


def streaming_halves(type: Type) -> str:
    """The body of `stream` for a vector wider than the processor's."""
    part = type.times(type.lanes // 2)
    return "\n".join(f"$stream@{part}(&p[{part.lanes * n}], {half('x', type.lanes, bool(n))});" for n in (0, 1))
