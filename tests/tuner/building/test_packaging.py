from dataclasses import replace

import pytest

from compiler.machine import NEON, SSE2
from tilewright.processor import architecture
from tuner.building import packaging, toolchain


def test_the_runtime_is_built_once_and_again_if_its_cache_is_corrupt(tmp_path, monkeypatch):
    builds = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(packaging, "library_bytes", lambda sources, machine: builds.append(sources) or b"binary")

    def fetch():
        return packaging._runtime_files.__wrapped__("x86_64")["tilewright_runtime.so"], len(builds)

    assert fetch() == fetch() == (b"binary", 1)
    [cached] = (tmp_path / "tilewright").iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    assert fetch() == fetch() == (b"binary", 2)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cached))  # not a folder
    assert fetch() == (b"binary", 3)


@pytest.mark.parametrize("machine", [SSE2, NEON], ids=lambda machine: machine.architecture)
def test_the_runtime_builds_for_macos(machine, tmp_path):
    files = packaging._runtime_files(architecture())
    sources = {name: content.decode() for name, content in files.items() if not name.endswith(".so")}
    toolchain.build_library(
        sources, tmp_path / "runtime.so", replace(machine, system="darwin"), flags=["-Wall", "-Werror"]
    )
    assert (tmp_path / "runtime.so").read_bytes()[:4] == bytes.fromhex("cffaedfe")  # Mach-O
