"""Describes the processor that this process runs on."""

import platform
import subprocess
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cache
from pathlib import Path

from compiler.machine import AVX2, AVX512, NEON, SSE2, Machine

# How Linux and macOS spell the features whose names differ from clang's.
_SPELLINGS = {
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
    "asimddp": "dotprod",
    "feat_dotprod": "dotprod",
    "feat_i8mm": "i8mm",
}
_EXTRAS = {NEON: ("dotprod", "i8mm"), AVX512: ("avx512vnni",), AVX2: ("avxvnni",), SSE2: ()}


@cache
def host_machine() -> Machine:
    if platform.system() == "Darwin":
        return describe(platform.machine(), _darwin_flags(_sysctl()), _darwin_caches(_sysctl()))
    flags = _cpuinfo().get("flags") or _cpuinfo().get("Features", "")
    return describe(platform.machine(), set(flags.split()), _linux_caches(Path("/sys/devices/system/cpu/cpu0")))


@cache
def cpu_name() -> str:
    if platform.system() == "Darwin":
        return _sysctl().get("machdep.cpu.brand_string", platform.machine())
    info = _cpuinfo()
    if "CPU part" in info:  # Linux knows Arm cores only by number
        return f"Arm implementer {info.get('CPU implementer')} part {info['CPU part']}"
    return info.get("model name", platform.machine())


def describe(architecture: str, flags: Set[str], caches: Mapping[str, int]) -> Machine:
    """The best of the known machines that the system's `flags` allow, with the sizes in `caches` that are not 0."""
    present = {_SPELLINGS.get(flag, flag) for flag in flags} | {"sse2"}
    if architecture in ("aarch64", "arm64"):
        base = NEON
    elif architecture == "x86_64":
        base = next(machine for machine in (AVX512, AVX2, SSE2) if present.issuperset(machine.features))
    else:
        raise RuntimeError(f"the cpu target needs x86-64 or 64-bit Arm, not {architecture}")
    return replace(
        base,
        features=(*base.features, *(feature for feature in _EXTRAS[base] if feature in present)),
        l1_bytes=caches.get("l1") or base.l1_bytes,
        l2_bytes=caches.get("l2") or base.l2_bytes,
        l3_bytes=caches.get("l3") or base.l3_bytes,
        line_bytes=caches.get("line") or base.line_bytes,
    )


def _fields(text: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in text.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


@cache
def _cpuinfo() -> dict[str, str]:
    return _fields(Path("/proc/cpuinfo").read_text().partition("\n\n")[0])


def _linux_caches(cpu: Path) -> dict[str, int]:
    caches = {}
    for size in cpu.glob("cache/index*/size"):  # virtual machines may list a cache without one
        if size.with_name("type").read_text().strip() != "Instruction":
            caches[f"l{int(size.with_name('level').read_text())}"] = int(size.read_text().strip().rstrip("K")) << 10
    for line in cpu.glob("cache/index0/coherency_line_size"):
        caches["line"] = int(line.read_text())
    return caches


@cache
def _sysctl() -> dict[str, str]:
    return _fields(subprocess.run(["/usr/sbin/sysctl", "hw", "machdep.cpu"], capture_output=True, text=True).stdout)


def _darwin_flags(sysctl: Mapping[str, str]) -> set[str]:
    listed = f"{sysctl.get('machdep.cpu.features', '')} {sysctl.get('machdep.cpu.leaf7_features', '')}".split()
    optional = [name.split(".")[-1] for name, on in sysctl.items() if name.startswith("hw.optional.") and on == "1"]
    return {flag.lower() for flag in listed + optional}


def _darwin_caches(sysctl: Mapping[str, str]) -> dict[str, int]:
    def number(name: str) -> int:
        """Apple's chips have two kinds of core, and level 0 is the faster."""
        return int(sysctl.get(f"hw.perflevel0.{name}") or sysctl.get(f"hw.{name}") or 0)

    return {
        "l1": number("l1dcachesize"),
        "l2": number("l2cachesize") // (number("cpusperl2") or 1),
        "l3": number("l3cachesize") or number("l2cachesize"),
        "line": number("cachelinesize"),
    }
