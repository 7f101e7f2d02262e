"""The vendors' compilers take the source. They run in other processes, since this one may have a stand-in driver."""

import os
import subprocess
import sys

import pytest

from compiler.machine import GPUS
from tests.tools import missing, require, require_module
from tests.tuner.targets.gpu.designs import DESIGNS, designed

SCRIPT = """
import sys
from tuner.targets.gpu.toolchain import compiled
for path in sys.argv[3:]:
    print(compiled(*sys.argv[1:3], open(path).read())[1:4].decode())
"""
WITH_AND_WITHOUT_THE_CACHE = """
import sys
from cuda.bindings import nvrtc
from tuner.targets.gpu.toolchain import compiled
compiled("cuda", "sm_90", sys.argv[1])
print("built", flush=True)
program = nvrtc.nvrtcCreateProgram(sys.argv[1].encode(), b"kernel.cu", 0, [], [])[1]
nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
"""
TELLTALE = '__attribute__((constructor)) static void tell(void) { write(1, "driver", 6), _exit(0); }'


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


def test_a_build_does_not_load_the_driver(tmp_path):
    """With its cache, NVRTC does."""
    require_module("cuda")
    build = [
        require("gcc"),
        "-shared",
        "-fPIC",
        "-include",
        "unistd.h",
        "-x",
        "c",
        "-",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(build, input=TELLTALE, text=True, check=True)
    command = [sys.executable, "-c", WITH_AND_WITHOUT_THE_CACHE, "__global__ void f() {}"]
    printed = subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, text=True)
    assert printed.split() == ["built", "driver"]
