"""Describes the processor that this process runs on."""

import platform
import subprocess
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import cache
from pathlib import Path

from compiler.machine import AVX2, AVX512, NEON, SSE2, Machine
from tilewright.processor import architecture
from tuner.building.packaging import cpu_features

# The known machines, best first, and the further features that each can use.
_EXTRAS = {NEON: ("dotprod", "i8mm", "bf16"), AVX512: ("avx512vnni", "avx512bf16"), AVX2: ("avxvnni",), SSE2: ()}


@cache
def host_machine() -> Machine:
    if architecture() not in (SSE2.architecture, NEON.architecture):
        raise RuntimeError(f"the cpu target needs x86-64 or 64-bit Arm, not {architecture()}")
    if platform.system() == "Darwin":
        return replace(describe(cpu_features(), _darwin_caches(_sysctl())), system="darwin")
    return describe(cpu_features(), _linux_caches(Path("/sys/devices/system/cpu/cpu0")))


@cache
def cpu_name() -> str:
    if platform.system() == "Darwin":
        return _sysctl().get("machdep.cpu.brand_string", platform.machine())
    info = _cpuinfo()
    if "CPU part" in info:  # Linux knows Arm cores only by number
        return f"Arm implementer {info.get('CPU implementer')} part {info['CPU part']}"
    return info.get("model name", platform.machine())


def describe(present: Set[str], caches: Mapping[str, int]) -> Machine:
    """The best of the known machines whose features are `present`, with the sizes in `caches` that are not 0."""
    base = next(machine for machine in _EXTRAS if present >= set(machine.features))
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
