"""The vendors' compilers take the source. They run in other processes, since this one may have a stand-in driver."""

import os
import subprocess
import sys

import pytest

from compiler.machine import GPUS
from tests.tools import missing, require, require_module
from tests.tuner.targets.gpu.designs import DESIGNS, designed
from tests.tuner.targets.gpu.emulation import HERE

SCRIPT = """
import sys
from tuner.targets.gpu.toolchain import compiled
for path in sys.argv[3:]:
    print(compiled(*sys.argv[1:3], open(path).read())[1:4].decode())
"""
COUNTING_STARTS = """
import ctypes, sys
from cuda.bindings import nvrtc
from tuner.targets.gpu.toolchain import compiled
starts = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "initialisations")
compiled("cuda", "sm_90", sys.argv[1])
print(starts.value)
program = nvrtc.nvrtcCreateProgram(sys.argv[1].encode(), b"kernel.cu", 0, [], [])[1]
nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
print(min(starts.value, 1))
"""


@pytest.mark.parametrize("instructions", ["sm_80", "sm_90", "gfx90a", "gfx942"])
def test_every_design_compiles(instructions, tmp_path):
    machine, environment = GPUS[instructions], dict(os.environ)
    require_module("hip" if machine.target == "rocm" else "cuda")
    if machine.target == "rocm":
        environment["LD_LIBRARY_PATH"] = f"{os.environ.get('ROCM_PATH') or missing('ROCM_PATH is not set')}/lib"
    for name in DESIGNS:
        (tmp_path / name).write_text(designed(name, machine)[-1].source)
    command = [sys.executable, "-c", SCRIPT, machine.target, instructions, *tmp_path.iterdir()]
    assert subprocess.check_output(command, env=environment, text=True).split() == ["ELF"] * len(DESIGNS)


def test_a_compilers_complaint_is_passed_on(tmp_path):
    require_module("cuda")
    (source := tmp_path / "source").write_text("nonsense x;")
    command = [sys.executable, "-m", "tuner.targets.gpu.toolchain", "cuda", "sm_90", source, tmp_path / "binary"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and 'identifier "nonsense" is undefined' in done.stderr


def test_a_build_does_not_start_the_driver(tmp_path):
    """NVRTC's cache would, as the second count shows."""
    require_module("cuda")
    link = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run([require("gcc"), HERE / "driver.c", *link], check=True)
    command = [sys.executable, "-c", COUNTING_STARTS, "__global__ void f() {}"]
    printed = subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, text=True)
    assert printed.split() == ["0", "1"]
