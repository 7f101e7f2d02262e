"""CUDA without a GPU: run under fibers."""

import ctypes
import gc
from collections import Counter
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.library import operators
from compiler.machine import GPUS
from tests.edge_values import assert_edge_values_survive
from tests.scheduling import assert_matches_reference, definition, step
from tests.strategies.harness import Pair
from tests.tools import require, require_module
from tests.tuner.targets.gpu import in_one_process
from tests.tuner.targets.gpu.designs import DESIGNS, designed
from tests.tuner.targets.gpu.emulation import emulated_bundle, stand_in
from tilewright.bundle import Bundle
from tilewright.gpu.dlpack import tensor_in
from tilewright.gpu.driver import DeviceError, open_driver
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


def test_a_buffer_stays_shared_when_one_thread_runs_a_piece_of_its_loop(folder):
    """The last piece of the loop over `i` reads nothing of S, so it has no thread loop."""
    source = definition("X: f32[7]", "S[j:7] = 2 * X[j]; Y[i:31] = S[i - 1] if 0 <= i - 1 < 7 else 2.0")
    steps = [step("split", "Y", "i", factor=3), step("vectorize", "Y", "i.i"), step("compute_at", "S", "i.o", host="Y")]
    steps += [step("split", "S", "j", factor=5), step("bind", "S", "j.i", to="thread.x")]
    assert in_one_process.check(Pair(source, {}, steps), GPUS["sm_90"], folder, Counter())


def test_random_programs_are_right_under_fibers(folder):
    assert in_one_process.run(12, 0, GPUS["sm_90"], folder) == 0


@pytest.mark.parametrize(
    ("old", "new", "state", "message"),
    [
        ("", "", TrialState.succeeded, ""),
        ("__syncthreads();", "", TrialState.wrong, "C["),
        ("tw_await1_i32();", "", TrialState.wrong, "C["),
        ("wait_group 1", "wait_group 2", TrialState.wrong, "C["),
        ("__syncthreads();", "if (thread) __syncthreads();", TrialState.crashed, "LAUNCH_FAILED"),
        ("__syncthreads();", "__syncthreads(); C_[-1] = 0;", TrialState.wrong, "it wrote outside C"),
    ],
)
def test_planted_faults_are_caught(old, new, state, message, folder, tmp_path):
    task, _, schedule, code = designed("product", GPUS["sm_90"])
    assert code.source.count("__syncthreads();") == 2 and old in code.source  # one in each pass, and one after the last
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


def test_trials_are_timed_by_replaying_a_graph(folder, tmp_path):
    task, _, schedule, code = designed("transpose", GPUS["sm_90"])
    bundle = emulated_bundle(code, schedule, task, folder)
    before = (replays := ctypes.c_int.in_dll(stand_in(folder), "graph_launches")).value
    assert GpuHarness(task, tmp_path).trial(bundle, 0, None).cost.value > 0 and replays.value > before


def test_launches_are_native_and_a_bundle_without_that_code_still_runs(folder, monkeypatch):
    task, _, schedule, code = designed("attention", GPUS["sm_90"])
    bundle = Bundle.read(emulated_bundle(code, schedule, task, folder))
    assert bundle.manifest.fields["format"] == 4  # an earlier loader would not ask for the shared memory
    plain = Bundle.of({k: v for k, v in bundle.manifest.fields.items() if k != "launcher"}, bundle.files)
    inputs = np.random.default_rng(0).standard_normal((3, 2, 192, 64), np.float32)
    expected = tilewright.load(plain.to_bytes())(*inputs)
    monkeypatch.delattr(type(open_driver("cuda")), "launch")
    assert (tilewright.load(bundle.to_bytes())(*inputs) == expected).all()


@pytest.mark.parametrize("name", ["conv", "long sum"])
def test_the_first_call_on_a_stream_can_be_captured(name, folder):
    from cuda.bindings import driver as cu

    program, _, kernel = loaded(name, folder)
    inputs = {tensor.name: np.ones(tensor.shape, "f4") for tensor in program.inputs}
    kernel = kernel.bind(**{tensor.name: inputs.pop(tensor.name) for tensor in program.inputs if tensor.const})
    expected, call = kernel(**inputs), open_driver("cuda")._call
    out = np.zeros_like(expected)
    call(cu.cuStreamBeginCapture, 8192, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    try:
        with pytest.raises(DeviceError, match="CAPTURE_UNSUPPORTED"):
            call(cu.cuMemAlloc, 1)
        kernel.on_stream(8192)(*map(OnDevice, inputs.values()), out=OnDevice(out))
    finally:
        graph = call(cu.cuStreamEndCapture, 8192)
    assert not out.any() and (kernel(**inputs) == expected).all()
    call(cu.cuGraphLaunch, call(cu.cuGraphInstantiate, graph, 0), 0)
    assert (out == expected).all()


@pytest.mark.parametrize(("version", "advice"), [(11080, "update the driver"), (12080, "the extra `cuda12`")])
def test_a_driver_that_is_older_than_the_bindings_is_named(version, advice, folder, monkeypatch):
    from cuda.bindings import driver as cu

    monkeypatch.setattr(cu, "CUDA_VERSION", 13000)
    monkeypatch.setattr(ctypes.c_int.in_dll(stand_in(folder), "version"), "value", version)
    with pytest.raises(DeviceError, match=advice):
        resolve_name("tilewright.gpu.cuda:CudaDriver")()


@pytest.fixture
def on_device(monkeypatch):
    """Makes PyTorch tensors that claim to be on a GPU, as to the stand-in they are."""
    require_module("torch")
    import torch

    class Claiming(torch.Tensor):
        is_cuda, is_cpu = True, False

        def get_device(self):
            return 0

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 4096, raising=False)
    return lambda tensor: tensor.as_subclass(Claiming)


def test_pytorchs_tensors_follow_the_rules_of_those_on_a_cpu(folder, on_device):
    import torch

    *_, kernel = loaded("transpose", folder)
    x = on_device(torch.randn(70, 45))
    shifted = on_device(torch.randn(70 * 45 + 1))[1:].view(70, 45)
    with torch.no_grad():
        for given in x, torch.nn.Parameter(x), torch._neg_view(x), on_device(torch.randn(45, 70)).T, shifted:
            assert torch.equal(kernel(given), given.T)
    assert ctypes.c_void_p.in_dll(stand_in(folder), "last_stream").value == 4096
    with pytest.warns(tilewright.LostGradientWarning):
        kernel(torch.nn.Parameter(x))
    strided = on_device(torch.zeros(70, 45)).T
    assert kernel(x, out=strided) is strided and torch.equal(strided, x.T)
    for out, error, message in (
        (on_device(torch.zeros(45, 70)).requires_grad_(), ValueError, "requires grad"),
        (on_device(torch.zeros(70)).expand(45, 70), ValueError, "overlaps itself"),
        (x.view(45, 70), ValueError, "overlaps X"),
        (torch.zeros(45, 70), TypeError, "not on the GPU"),
        (on_device(torch.zeros(45, 70).double()), TypeError, "dtype"),
    ):
        with pytest.raises(error, match=message):
            kernel(x, out=out)


def test_jit_builds_for_cuda_when_it_is_given_cuda_tensors(folder, on_device, monkeypatch, tmp_path):
    import torch

    from tilewright import specialising

    def built(request):
        task = KernelTask(operators()["dense"].source, request["params"], request["target"])
        code = compiler.generate(task.program(), "injective", GPUS["sm_90"], 1)
        return emulated_bundle(code, [], task, folder)

    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    monkeypatch.setattr(specialising, "stored_or_built", built)
    x, w, b = torch.randn(5, 8), torch.randn(8, 12), torch.randn(12)
    dense = tilewright.jit("dense")
    dense(*map(on_device, (x, w, b)), out=(out := on_device(torch.zeros(5, 12))))
    torch.testing.assert_close(out.cpu(), x @ w + b)
