"""What the rules choose for an H100 at full size, as ptxas and the addresses show it. Nothing runs."""

import re
import subprocess
import sys
from functools import cache

import pytest

from compiler.driver import generate, lower
from compiler.frontend import parse
from compiler.machine import GPUS
from compiler.schedule import apply_schedule
from tests.scheduling import MATMUL, library
from tests.tools import require_module
from tests.tuner.targets.gpu.banks import conflicts
from tests.tuner.targets.gpu.designs import TF32
from tuner.jobs.first_choices import first_choices
from tuner.records import Device, KernelTask
from tuner.targets.gpu.rules import GpuSpace

H100 = Device("cuda", "imagined", "imagined", 132, GPUS["sm_90"], 4.5e11, 2.8e12)
CUBE = dict.fromkeys("MKN", 4096)
CASES = {
    "f16": (MATMUL.replace("f32", "f16"), CUBE),
    "tf32": (TF32, CUBE),
    "attention": library("attention", B=16, L=1024, D=64),
    "causal attention": library("causal_attention", B=16, L=1024, D=64),
}
PTXAS = """
import sys
from cuda.bindings import nvrtc
program = nvrtc.nvrtcCreateProgram(sys.stdin.buffer.read(), b"kernel.cu", 0, [], [])[1]
nvrtc.nvrtcCompileProgram(program, 3, [b"--gpu-architecture=sm_90", b"--ptxas-options=-v", b"-w"])
nvrtc.nvrtcGetProgramLog(program, log := bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1]))
print(log.decode())
"""


@cache
def chosen(name):
    task = KernelTask(*CASES[name], "cuda")
    return task.program(), next(first_choices(task, H100, 0, [])).candidate


def ways(program, steps):
    return conflicts(lower(apply_schedule(program, steps), H100.machine, 1))


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_launch_without_spills_or_bank_conflicts(name):
    require_module("cuda")
    program, candidate = chosen(name)
    assert len(candidate.code.manifest["launches"]["run"]) == 1 and not candidate.code.manifest["workspace_bytes"]
    assert "cp.async" in candidate.code.source and ("ldmatrix" in candidate.code.source) == ("attention" not in name)
    log = subprocess.run(
        [sys.executable, "-c", PTXAS], input=candidate.code.source, capture_output=True, text=True
    ).stdout
    assert re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log) == ["0"] * 3, log
    assert set(ways(program, candidate.schedule).values()) == {1}, ways(program, candidate.schedule)


def test_without_the_swizzle_the_same_kernel_has_conflicts():
    program, candidate = chosen("f16")
    assert max(ways(program, [step for step in candidate.schedule if step["op"] != "swizzle"]).values()) == 8


def test_attention_fits_in_one_launch_on_a_device_with_little_shared_memory():
    space = GpuSpace(program := parse(*CASES["attention"]), GPUS["opencl"], 4)
    code = generate(program, space.schedule(space.design({"1 rewrite": "online32"})), GPUS["opencl"], 1)
    assert len(code.manifest["launches"]["run"]) == 1 and not code.manifest["workspace_bytes"]


def test_a_product_with_an_epilogue_keeps_its_matrix_instruction():
    source, params = library("dense_gelu", M=512, K=768, N=3072)
    task = KernelTask(source.replace("f32", "f16"), params, "cuda")
    code = next(first_choices(task, H100, 0, [])).candidate.code
    assert len(code.manifest["launches"]["run"]) == 1 and "mma.sync" in code.source
