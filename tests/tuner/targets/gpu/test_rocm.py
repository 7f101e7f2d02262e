"""The installed hip-python and the real launcher, over a stand-in for AMD's runtime."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from compiler.machine import GPUS
from tests.tools import require, require_module
from tests.tuner.targets.gpu.designs import designed
from tests.tuner.targets.gpu.emulation import HERE, emulated_binary
from tilewright.gpu.driver import open_driver
from tuner.building.packaging import make_bundle
from tuner.targets.gpu.harness import GpuHarness


def test_a_device_opens_and_a_kernel_passes_its_trial(tmp_path):
    require_module("hip")
    (tmp_path / "lib").mkdir()
    command = [require("gcc"), "-shared", "-fPIC", HERE / "hip_runtime.c", "-o", tmp_path / "lib/libamdhip64.so"]
    subprocess.run(command, check=True)
    variables = os.environ | {"ROCM_PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path / "lib")}
    printed = subprocess.check_output([sys.executable, "-m", __name__, tmp_path], env=variables, text=True)
    assert printed.split() == ["Fibers", "gfx90a", "104", "64", "succeeded"]


def describe_the_device(runtime):
    from hip import hip

    given = hip.hipDeviceProp_t()
    start, size = given.as_c_void_p().value, given.c_sizeof()
    for offset in range(0, size - 8, 4):  # the names cannot be assigned to, so find where this one lies
        ctypes.memset(start, 0, size)
        ctypes.memmove(start + offset, b"gfx90a", 6)
        if os.fsdecode(given.gcnArchName) == "gfx90a":
            break
    ctypes.memmove(start, b"Fibers", 6)
    given.multiProcessorCount, given.warpSize = 104, 64
    ctypes.memmove(ctypes.addressof(ctypes.c_char.in_dll(runtime, "properties")), start, size)
    ctypes.c_int.in_dll(runtime, "properties_size").value = size


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    describe_the_device(ctypes.CDLL(str(folder / "lib/libamdhip64.so")))
    found = open_driver("rocm").description
    task, _, schedule, code = designed("product", GPUS["gfx90a"])
    bundle = make_bundle(code, schedule, task, emulated_binary(code.source, folder))
    result = GpuHarness(task, folder).trial(bundle, 0, None)
    print(found.name, found.instructions, found.multiprocessors, found.limits["warp"], result.error or result.state)
