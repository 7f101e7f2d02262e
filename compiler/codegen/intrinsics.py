"""Bodies for helpers that use one processor's instructions.

Each stands under a preprocessor test, ahead of the helper's portable body, so the source is right with any flags.
Builtins come before assembly, because compilers can move them out of loops.
"""

from collections.abc import Callable
from functools import partial

from compiler.codegen.helpers.helper import Variant, lane_list
from compiler.codegen.value_types import Type
from compiler.machine import Machine

# Given a helper's name and type, this gives its variants, best first.
Intrinsics = Callable[[str, Type], list[Variant]]

_AVX, _AVX512, _F16C = "defined(__AVX__)", "defined(__AVX512F__)", "defined(__F16C__)"
_SSE2, _ARM, _CLANG = "defined(__SSE2__)", "defined(__aarch64__)", "defined(__clang__)"
_CURRENT_ROUNDING = 4
_ROUNDING_MODES = {"round": 8, "floor": 9, "ceil": 10}


def intrinsics_for(machine: Machine) -> Intrinsics:
    return _arm if machine.architecture == "aarch64" else partial(_x86, machine)


def _elementwise(test: str, function: str, arguments: str) -> Variant:
    builtin = f"__builtin_elementwise_{function}"
    return Variant(f"{test} && __has_builtin({builtin})", f"return {builtin}({arguments});")


def _assembly(test: str, result: str, code: str, register: str, *operands: str) -> Variant:
    inputs = ", ".join(f'"{register}"({operand})' for operand in operands)
    return Variant(test, f'{result} r;\n__asm__("{code}" : "={register}"(r) : {inputs});\nreturn r;')


def _pin(test: str, register: str) -> Variant:
    return Variant(test, f'__asm__ volatile("" : "+{register}"(x));\nreturn x;')


def _rounded(test: str, register: str) -> Variant:
    """Not volatile, so that it can still be shared, and moved out of a loop."""
    return Variant(test, f'__asm__("" : "+{register}"(x));\nreturn x;')


def _widen_half(test: str) -> Variant:
    body = "typedef __fp16 half __attribute__((vector_size(sizeof x)));\nreturn $convert((half)x, $f32);"
    return Variant(f"{test} && {_CLANG}", body)


def _x86(machine: Machine, name: str, type: Type) -> list[Variant]:
    avx = "avx2" in machine.features
    if name == "fence":
        return [Variant(_SSE2, '__asm__ volatile("sfence" ::: "memory");')]
    if (name, type.element) in (("to_f32", "f16"), ("to_f16", "f32")):
        return (
            _x86_half(name, type.lanes) if "f16c" in machine.features and type.lanes * 4 <= machine.vector_bytes else []
        )
    if name == "rounded" and type.lanes == 1:
        return [_rounded(_SSE2, "v")]
    if not 16 <= type.bytes <= machine.vector_bytes:
        return []
    widest = type.bytes == 64
    test = _AVX512 if widest else _AVX if avx else _SSE2
    packed, size = "ps" if type.bits == 32 else "pd", "" if type.bytes == 16 else str(type.bytes * 8)
    match name:
        case "at_least" | "at_most":  # these instructions give their second operand if either is NaN
            builtin = f"__builtin_ia32_{'max' if name == 'at_least' else 'min'}{packed}{size}"
            if not widest:
                return [Variant(test, f"return {builtin}(bound, x);")]
            return [
                Variant(f"{test} && {_CLANG}", f"return {builtin}(bound, x, {_CURRENT_ROUNDING});"),
                Variant(test, f"return {builtin}_mask(bound, x, x, -1, {_CURRENT_ROUNDING});"),
            ]
        case "pin":
            return [_pin(test, "v" if widest else "x")]
        case "rounded":
            return [_rounded(test, "v")]
        case "accumulate" if "fma" in machine.features:
            # Spelled out, or clang moves totals into their factors' registers, and spills to put them back.
            kind = "v" if widest else "x"
            code = f'"vfmadd231{packed} %2, %1, %0" : "+{kind}"(total) : "{kind}"(a), "{kind}"(b)'
            return [Variant(f"{test} && defined(__FMA__)", f"__asm__ volatile({code});\nreturn total;")]
        case "sqrt":
            code = f"{'v' if avx else ''}sqrt{packed} %1, %0"
            return [_elementwise(test, "sqrt", "x"), _assembly(test, "$T", code, "x", "x")]
        case "round" | "floor" | "ceil" if widest:
            arguments = f"x, {_ROUNDING_MODES[name]}, x, -1, {_CURRENT_ROUNDING}"
            return [Variant(test, f"return __builtin_ia32_rndscale{packed}_mask({arguments});")]
        case "round" | "floor" | "ceil" if avx:
            return [Variant(test, f"return __builtin_ia32_round{packed}{size}(x, {_ROUNDING_MODES[name]});")]
        case "scale" if widest:
            return [Variant(test, f"return __builtin_ia32_scalef{packed}512_mask(x, n, x, -1, {_CURRENT_ROUNDING});")]
        case "any" if not widest:
            return [Variant(test, f"return __builtin_ia32_movmsk{packed}{size}(($T)mask);")]
        case "stream":
            store = f'__asm__("{"v" if avx else ""}movntps %1, %0" : "=m"(*($T *)p) : "x"(x));'
            return [Variant(test, f"if (($u64x1)p % {type.bytes}) *($T *)p = x;\nelse {store}")]
        case "masked_load" | "masked_store":
            return _x86_masked(machine, type, name == "masked_load")
        case _ if name.startswith("load"):
            return _x86_partial_load(machine, type, int(name.removeprefix("load")) * type.bits // 8)
    return []


def _x86_half(name: str, lanes: int) -> list[Variant]:
    match name, lanes:
        case "to_f32", 8:
            return [_widen_half(_F16C), Variant(_F16C, "return __builtin_ia32_vcvtph2ps256(($i16)x);")]
        case "to_f32", 16:
            masked = f"return __builtin_ia32_vcvtph2ps512_mask(($i16)x, ($f32){{0}}, -1, {_CURRENT_ROUNDING});"
            return [_widen_half(_AVX512), Variant(_AVX512, masked)]
        case "to_f16", 8:
            return [Variant(_F16C, "return ($f16)__builtin_ia32_vcvtps2ph256(x, 0);")]
        case "to_f16", 16:
            return [Variant(_AVX512, "return ($f16)__builtin_ia32_vcvtps2ph512_mask(x, 0, ($i16){0}, -1);")]
    return []


def _x86_masked(machine: Machine, type: Type, loads: bool) -> list[Variant]:
    """Before AVX-512 only loads use a mask, since such stores are slow on AMD's processors."""
    if "avx512bw" in machine.features:
        width, mask = f"dquqi{type.bytes * 8}_mask", f"~0ull >> (64 - n * {type.bits // 8})"
        load = f"return ($T)__builtin_ia32_load{width}((const void *)p, (bytes){{0}}, {mask});"
        store = f"__builtin_ia32_store{width}((void *)p, (bytes)x, {mask});"
        body = f"typedef char bytes __attribute__((vector_size({type.bytes})));\n{load if loads else store}"
        return [Variant("defined(__AVX512BW__) && defined(__AVX512VL__)", body)]
    if loads and "avx2" in machine.features and type.bits >= 32:
        words = type.bytes // 4
        mask = f"($i32x{words})(($i32x{words}){{{lane_list(0, words)}}} < n * {type.bits // 32})"
        builtin = f"__builtin_ia32_maskloadps{'256' if type.bytes == 32 else ''}"
        return [Variant(_AVX, f"return ($T){builtin}((const void *)p, {mask});")]
    return []


def _x86_partial_load(machine: Machine, type: Type, active_bytes: int) -> list[Variant]:
    if active_bytes.bit_count() == 1:
        return []  # one narrower load is better
    if "avx512bw" in machine.features:
        mask = f"{(1 << active_bytes) - 1:#x}"
        load = f"__builtin_ia32_loaddquqi{type.bytes * 8}_mask((const void *)p, (bytes){{0}}, {mask})"
        body = f"typedef char bytes __attribute__((vector_size({type.bytes})));\nreturn ($T){load};"
        return [Variant("defined(__AVX512BW__) && defined(__AVX512VL__)", body)]
    if "avx2" in machine.features and active_bytes % 4 == 0:
        mask = f"($i32x{type.bytes // 4}){{{', '.join(['-1'] * (active_bytes // 4))}}}"
        builtin = f"__builtin_ia32_maskloadps{'256' if type.bytes == 32 else ''}"
        return [Variant(_AVX, f"return ($T){builtin}((const void *)p, {mask});")]
    return []


_ARM_FLOAT_INSTRUCTIONS = {  # by helper: clang's name, the instruction's, and the operands
    "at_least": ("maximum", "fmax", ("x", "bound")),
    "at_most": ("minimum", "fmin", ("x", "bound")),
    "max": ("maximum", "fmax", ("a", "b")),
    "min": ("minimum", "fmin", ("a", "b")),
    "sqrt": ("sqrt", "fsqrt", ("x",)),
    "round": ("roundeven", "frintn", ("x",)),
    "floor": ("floor", "frintm", ("x",)),
    "ceil": ("ceil", "frintp", ("x",)),
}


def _arm(name: str, type: Type) -> list[Variant]:
    if (name, type.name) == ("to_f32", "f16x4"):
        return [_widen_half(_ARM), _assembly(_ARM, "$f32", "fcvtl %0.4s, %1.4h", "w", "x")]
    if name == "rounded" and (type.lanes == 1 or type.bytes == 16):
        return [_rounded(_ARM, "w")]
    if type.bytes != 16:
        return []
    match name:
        case "pin":
            return [_pin(_ARM, "w")]
        case "to_f16" if type.element == "f32":
            return [_assembly(_ARM, "$f16", "fcvtn %0.4h, %1.4s", "w", "x")]
        case _ if name in _ARM_FLOAT_INSTRUCTIONS and type.is_float:
            function, instruction, operands = _ARM_FLOAT_INSTRUCTIONS[name]
            registers = ", ".join(f"%{n}.{'4s' if type.bits == 32 else '2d'}" for n in range(len(operands) + 1))
            return [
                _elementwise(_ARM, function, ", ".join(operands)),
                _assembly(_ARM, "$T", f"{instruction} {registers}", "w", *operands),
            ]
    return []
