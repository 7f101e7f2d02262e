import pytest

from compiler.machine import AVX2, AVX512, NEON, SSE2
from tuner.targets.cpu import host
from tuner.targets.cpu.host import _darwin_caches, _fields, _linux_caches, cpu_name, describe, host_machine

HASWELL = "sse2 avx avx2 fma f16c"
SKYLAKE = f"{HASWELL} avx512f avx512bw avx512dq avx512vl"
APPLE_M2 = """\
hw.cachelinesize: 128
hw.l1dcachesize: 65536
hw.perflevel0.cpusperl2: 4
hw.perflevel0.l1dcachesize: 131072
hw.perflevel0.l2cachesize: 16777216
"""


@pytest.mark.parametrize(
    ("flags", "base", "extras"),
    [
        ("sse2 avx", SSE2, ()),
        (f"{HASWELL} avxvnni", AVX2, ("avxvnni",)),
        (f"{HASWELL} avx512f", AVX2, ()),
        (f"{SKYLAKE} avx512vnni", AVX512, ("avx512vnni",)),
        ("neon dotprod", NEON, ("dotprod",)),
    ],
)
def test_flags_choose_the_machine(flags, base, extras):
    machine = describe(set(flags.split()), {"l2": 0})
    assert machine.features == base.features + extras
    assert (machine.vector_bytes, machine.l2_bytes) == (base.vector_bytes, base.l2_bytes)


def test_other_architectures_are_refused(monkeypatch):
    monkeypatch.setattr(host, "architecture", lambda: "riscv64")
    with pytest.raises(RuntimeError, match="not riscv64"):
        host_machine.__wrapped__()


def test_macos_reports_its_faster_cores():
    machine = describe({"neon", "dotprod", "i8mm"}, _darwin_caches(_fields(APPLE_M2)))
    assert machine.architecture == "aarch64" and machine.features == ("neon", "dotprod", "i8mm")
    assert (machine.l1_bytes, machine.l2_bytes, machine.line_bytes) == (128 << 10, 4 << 20, 128)


def test_linux_caches_leave_out_the_one_for_instructions(tmp_path):
    for number, values in enumerate([("Data", 1, "48K"), ("Instruction", 1, "32K"), ("Unified", 2, "2048K")]):
        (folder := tmp_path / f"cache/index{number}").mkdir(parents=True)
        for name, value in zip(("type", "level", "size", "coherency_line_size"), (*values, 64), strict=True):
            (folder / name).write_text(f"{value}\n")
    assert _linux_caches(tmp_path) == {"l1": 48 << 10, "l2": 2 << 20, "line": 64}


def test_this_host_is_described():
    assert cpu_name() and 8 << 10 <= host_machine().l1_bytes <= host_machine().l2_bytes
