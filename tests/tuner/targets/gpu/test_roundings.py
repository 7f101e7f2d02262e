"""On a GPU too, a value that is computed twice is the same both times."""

import re
import subprocess
import sys

import pytest

import compiler
from compiler.frontend import parse
from compiler.machine import GPUS
from tests.compiler.lower.test_roundings import GAPS, INPUTS
from tests.scheduling import definition
from tests.tools import require_module

ON_OPENCL = """
import compiler, tilewright
from compiler.frontend import parse
from compiler.machine import GPUS
from tests.compiler.lower.test_roundings import GAPS, INPUTS, arrays, assert_tops_are_zero, definition
from tuner.building.packaging import make_bundle
from tuner.records import KernelTask
for name in ("named", "a power", "spelled twice"):
    program = parse(source := definition(INPUTS.format("f32"), GAPS[name]), {})
    steps = compiler.resolve_schedule(program, "injective", "opencl")
    code = compiler.generate(program, steps, GPUS["opencl"], 1)
    kernel = tilewright.load(make_bundle(code, steps, KernelTask(source), code.source.encode()))
    assert_tops_are_zero(kernel(*arrays()), name)
"""

TO_PTX = """
import sys
from cuda.bindings import nvrtc
from tuner.targets.gpu.toolchain import _through
print(_through(nvrtc, "nvrtc", "PTX", sys.stdin.read(), ["--gpu-architecture=compute_90"]).decode())
"""


def test_the_greatest_value_less_the_maximum_is_zero_on_opencl(opencl_device):
    done = subprocess.run([sys.executable, "-c", ON_OPENCL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_in_ptx_a_repeated_product_goes_only_to_instructions_that_cannot_fuse(dtype):
    require_module("cuda")
    program = parse(definition(INPUTS.format(dtype), GAPS["named"]), {})
    source = compiler.generate(program, "injective", GPUS["sm_90"], 1).source
    ptx = subprocess.check_output([sys.executable, "-c", TO_PTX], input=source, text=True)
    users = set()
    for function in ptx.split(".entry"):
        products = set(re.findall(rf"\bmul\.{dtype}\s+(%\w+)", function))
        uses = re.findall(rf"\b([\w.]+\.{dtype})\s+%\w+, (.*);", function)
        users |= {op for op, operands in uses if products & set(operands.split(", "))}
    assert users == {f"add.rn.{dtype}"} and "fma." not in ptx
