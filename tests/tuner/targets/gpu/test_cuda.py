"""CUDA without a GPU: run under fibers."""

import ctypes
import gc
from dataclasses import replace

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.library import operators
from compiler.machine import GPUS
from tests.edge_values import assert_edge_values_survive
from tests.scheduling import assert_matches_reference
from tests.tools import require, require_module
from tests.tuner.targets.gpu import in_one_process
from tests.tuner.targets.gpu.designs import DESIGNS, designed
from tests.tuner.targets.gpu.emulation import emulated_bundle, stand_in
from tilewright.gpu.dlpack import tensor_in
from tuner.records import KernelTask, TrialState
from tuner.targets.gpu.harness import GpuHarness
from tuner.targets.gpu.rules import GpuSpace


@pytest.fixture(scope="module", autouse=True)
def _needs_the_bindings():
    require_module("cuda")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require("g++")
    return tmp_path_factory.mktemp("fibers")


def loaded(name, folder):
    task, program, schedule, code = designed(name, GPUS["sm_90"])
    return program, schedule, tilewright.load(emulated_bundle(code, schedule, task, folder))


@pytest.mark.parametrize("name", DESIGNS)
def test_the_source_is_right(name, folder):
    program, schedule, kernel = loaded(name, folder)
    assert DESIGNS[name][-1] in kernel.source
    assert_matches_reference(program, schedule, kernel)


def test_infinities_and_nans_survive(folder):
    def kernel_of(source):
        code = compiler.generate(parse(source, {}), [], GPUS["sm_90"], 1)
        return tilewright.load(emulated_bundle(code, [], KernelTask(source), folder))

    assert_edge_values_survive(kernel_of, "f32")


def test_random_programs_are_right_under_fibers(folder):
    assert in_one_process.run(12, 0, GPUS["sm_90"], folder) == 0


@pytest.mark.parametrize(
    ("old", "new", "state", "message"),
    [
        ("", "", TrialState.succeeded, ""),
        ("__syncthreads();", "", TrialState.wrong, "C["),
        ("__syncthreads();", "if (thread) __syncthreads();", TrialState.crashed, "LAUNCH_FAILED"),
        ("__syncthreads();", "__syncthreads(); C_[-1] = 0;", TrialState.wrong, "it wrote outside C"),
    ],
)
def test_planted_faults_are_caught(old, new, state, message, folder, tmp_path):
    task, _, schedule, code = designed("product", GPUS["sm_90"])
    assert code.source.count("__syncthreads();") == 1  # with two buffers, one barrier in each pass is enough
    bundle = emulated_bundle(replace(code, source=code.source.replace(old, new)), schedule, task, folder)
    result = GpuHarness(task, tmp_path).trial(bundle, 0, None)
    assert result.state is state and message in (result.error or "")


class OnDevice:
    """An array that claims to be on a GPU, as to the stand-in it is."""

    def __init__(self, array):
        self.array, self.dtype, self.shape, self.streams = array, array.dtype, array.shape, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        tensor_in(capsule := self.array.__dlpack__()).device_type = 2
        return capsule


def test_device_tensors_are_used_in_place_on_the_callers_stream(folder):
    *_, kernel = loaded("transpose", folder)
    x, y = np.arange(70 * 45, dtype="f4").reshape(70, 45), np.zeros((45, 70), "f4")
    kernel.on_stream(4096)(given := OnDevice(x), out=OnDevice(y))
    assert (y == x.T).all() and given.streams == [4096] == [
        ctypes.c_void_p.in_dll(stand_in(folder), "last_stream").value
    ]
    kernel(given, out=OnDevice(y))
    assert given.streams[-1] == 1
    for arguments, error, message in (
        ((x, OnDevice(y)), TypeError, "not on the GPU"),
        ((given, None), TypeError, "needs `out`"),
        ((OnDevice(x.astype("f8")), OnDevice(y)), TypeError, "dtype"),
        ((OnDevice(y), OnDevice(y)), ValueError, "shape"),
        ((OnDevice(y.T), OnDevice(y)), ValueError, "dense"),
        ((given, OnDevice(x.reshape(45, 70))), ValueError, "overlaps"),
    ):
        with pytest.raises(error, match=message):
            kernel(arguments[0], out=arguments[1])


def test_constants_bind_and_memory_is_given_back(folder):
    gc.collect()
    allocations = ctypes.c_int.in_dll(stand_in(folder), "allocations")
    before, (program, schedule, kernel) = allocations.value, loaded("conv", folder)
    assert_matches_reference(program, schedule, lambda x, f, bias: kernel.bind(F=f)(x, bias))
    gc.collect()
    assert allocations.value == before


@pytest.mark.parametrize("name", ["dense", "softmax"])
def test_one_kernel_takes_every_size_from_the_host_or_the_device(name, folder):
    params = {"M": {"min": 1, "max": 70}, "N": 40} | ({"K": 24} if name == "dense" else {})
    task, machine = KernelTask(operators()[name].source, params, "cuda"), GPUS["sm_90"]
    space = GpuSpace(task.program(), machine, 4, False)
    code = compiler.generate(task.program(), schedule := space.schedule(space.design({})), machine, 1)
    kernel = tilewright.load(emulated_bundle(code, schedule, task, folder))
    for rows in 70, 1, 33:
        assert_matches_reference(fixed := parse(task.source, params | {"M": rows}), schedule, kernel)
    inputs, y = [np.ones(tensor.shape, "f4") for tensor in fixed.inputs], np.zeros((33, 40), "f4")
    kernel(*map(OnDevice, inputs), out=OnDevice(y))
    np.testing.assert_allclose(y, 25 if name == "dense" else 1 / 40, rtol=1e-6)
