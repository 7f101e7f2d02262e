"""Whether this machine can run a bundle's binary. Instruction sets have clang's names."""

import ctypes
import platform
import sys
from functools import cache

from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tilewright.runtime import Library, Runtime, shared_runtime

_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM, _OSXSAVE = 0x06, 0xE6, 27
# CPUID leaf, subleaf, register and bit, and the registers that the operating system must save.
X86_FEATURES = {
    "sse2": (1, 0, _EDX, 26, 0),
    "sse3": (1, 0, _ECX, 0, 0),
    "ssse3": (1, 0, _ECX, 9, 0),
    "sse4.1": (1, 0, _ECX, 19, 0),
    "sse4.2": (1, 0, _ECX, 20, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Linux's auxiliary vector entry and bit, and macOS's sysctl.
ARM_FEATURES = {
    "neon": (_AT_HWCAP, 1, "hw.optional.neon"),
    "dotprod": (_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": (_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM"),
    "bf16": (_AT_HWCAP2, 14, "hw.optional.arm.FEAT_BF16"),
}


def architecture() -> str:
    return {"arm64": "aarch64"}.get(platform.machine(), platform.machine())


def for_this_machine(bundle: Bundle) -> Bundle:
    """Of a fleet's bundle, the best that this machine can run. Any other is given back as it is."""
    for name in (names := bundle.manifest.machine_names):
        own = bundle.machine(name)
        manifest, is_native = (
            own.manifest,
            (own.manifest.architecture, own.manifest.system) == (architecture(), sys.platform),
        )
        if is_native and features(shared_runtime(own.file("runtime")).library) >= set(manifest.features):
            return own
    if names:
        raise BundleError(
            f"the bundle has code for {', '.join(names)}, and this {architecture()} {sys.platform} machine runs none "
            "of them; `tilewright rebuild BUNDLE --machines …` builds it for others"
        )
    return bundle


def runtime_for(bundle: Bundle) -> Runtime:
    """The runtime on which to run the bundle, once it is certain that this machine can."""
    manifest = bundle.manifest
    remedy = "`tilewright rebuild BUNDLE` builds and checks its schedule for this machine"
    built_for, here = f"{manifest.architecture} {manifest.system}", f"{architecture()} {sys.platform}"
    if built_for != here:
        raise BundleError(f"the bundle was built for {built_for}, and this machine is {here}; {remedy}")
    runtime = shared_runtime(bundle.file("runtime"))
    if lacking := [name for name in manifest.features if name not in features(runtime.library)]:
        raise BundleError(f"the bundle uses instructions that this CPU lacks ({', '.join(lacking)}); {remedy}")
    return runtime


@cache
def features(runtime: Library) -> frozenset[str]:
    return _x86_features(runtime) if architecture() == "x86_64" else _arm_features()


def _x86_features(runtime: Library) -> frozenset[str]:
    ask = runtime.function("tw_cpuid", None, ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p)

    def cpuid(leaf: int, subleaf: int = 0) -> list[int]:
        registers = (ctypes.c_uint * 4)()
        ask(leaf, subleaf, registers)
        return list(registers)

    last_leaf = cpuid(0)[_EAX]
    saved = runtime.function("tw_saved_registers", ctypes.c_uint)() if cpuid(1)[_ECX] >> _OSXSAVE & 1 else 0
    if sys.platform == "darwin" and _sysctl("hw.optional.avx512f"):
        saved |= _ZMM  # macOS starts to save them on first use
    return frozenset(
        name
        for name, (leaf, subleaf, register, bit, needed) in X86_FEATURES.items()
        if leaf <= last_leaf and cpuid(leaf, subleaf)[register] >> bit & 1 and saved & needed == needed
    )


def _arm_features() -> frozenset[str]:
    if sys.platform == "darwin":
        return frozenset(name for name, (_, _, setting) in ARM_FEATURES.items() if _sysctl(setting))
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return frozenset(name for name, (entry, bit, _) in ARM_FEATURES.items() if getauxval(entry) >> bit & 1)


def _sysctl(name: str) -> bool:
    value, size = ctypes.c_int(), ctypes.c_size_t(4)
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return bool(value.value)
