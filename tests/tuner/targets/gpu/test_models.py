"""Whole models on OpenCL, and on the stand-in for CUDA."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.compiler.onnx.building import by_onnx_runtime, written
from tests.compiler.onnx.samples import residual_blocks
from tests.service.processes import COMMAND, environment
from tests.tools import require, require_module
from tests.tuner.targets.gpu import emulation

CALL = """
import sys, numpy, tilewright
model = tilewright.load(sys.argv[1])
numpy.savez(sys.argv[2], **model(dict(numpy.load(sys.argv[2]))))
"""
COMPILE = """
import torch
layers = torch.nn.Sequential(torch.nn.Linear(9, 20), torch.nn.GELU(), torch.nn.LayerNorm(20))
fast, x = torch.compile(layers, backend="tilewright", options={"target": "opencl", "strict": True}), torch.randn(5, 9)
with torch.no_grad():
    for _ in range(2):
        torch.testing.assert_close(fast(x), layers(x), rtol=1e-4, atol=1e-4)
        layers[0].weight.mul_(2)
"""


def encoder():
    """It has a range, a table, a slice that starts inside a tensor, a layer that repeats, and a stage on the host."""
    return written(
        """encoder (int64[3, length] ids) => (float[2, length, 16] y, float[3, length, 2] top, int64[3, length, 2] at)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3}> {
            e = Gather(table, ids)  a = MatMul(e, w1)  b = Tanh(a)  c = MatMul(b, w2)  d = Tanh(c)
            rest = Slice(d, one, three)  s = Softmax(rest)  y = MatMul(s, w1)  top, at = TopK(a, two)
        }""",
        table=(30, 16),
        w1=(16, 16),
        w2=(16, 16),
    )


def run(variables, folder, *arguments):
    done = subprocess.run(list(map(str, arguments)), env=variables, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_runs(variables, folder, bundle, model, feeds):
    np.savez(folder / "arrays.npz", **feeds)
    run(variables, folder, sys.executable, "-c", CALL, bundle, "arrays.npz")
    for result, expected in zip(np.load(folder / "arrays.npz").values(), by_onnx_runtime(model, feeds), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-4)


def test_a_model_is_tuned_called_profiled_and_rebuilt_on_opencl(tmp_path, opencl_device):
    variables, rng = environment(tmp_path, targets="opencl"), np.random.default_rng(0)
    onnx.save(model := encoder(), tmp_path / "m.onnx")
    tune = [*COMMAND, "tune", "m.onnx", "-p", "length=1..9", "--target", "opencl"]
    run(variables, tmp_path, *tune, "--trials", 2, "--out", "m.zip")
    run(variables, tmp_path, *COMMAND, "rebuild", "m.zip", "--out", "again.zip")
    for bundle, length in ("m.zip", 1), ("m.zip", 9), ("again.zip", 4):
        assert_runs(variables, tmp_path, bundle, model, {"ids": rng.integers(0, 30, (3, length))})
    with pytest.raises(AssertionError, match="indexes a table of 30 rows"):
        assert_runs(variables, tmp_path, "m.zip", model, {"ids": np.full((3, 2), 30)})
    profile = json.loads(run(variables, tmp_path, *COMMAND, "profile", "m.zip", "--json", "--seconds", 0.1))
    assert sum(kernel["share"] for kernel in profile["kernels"]) == pytest.approx(1)
    with pytest.raises(AssertionError, match="state is only for the target cpu"):
        run(variables, tmp_path, *tune, "--state", "y=ids")


def test_a_model_runs_on_the_stand_in_for_cuda(tmp_path):
    require("g++"), require_module("cuda")
    variables = emulation.environment(tmp_path) | {
        k: v for k, v in environment(tmp_path, targets="cuda").items() if "TILEWRIGHT" in k
    }
    onnx.save(model := residual_blocks(2), tmp_path / "m.onnx")
    run(variables, tmp_path, *COMMAND, "tune", "m.onnx", "--target", "cuda", "--trials", 0, "--out", "m.zip")
    assert_runs(variables, tmp_path, "m.zip", model, {"image": np.random.default_rng(0).random((1, 3, 10, 10), "f4")})


def test_the_torch_compile_back_end_follows_changed_weights_on_opencl(tmp_path, opencl_device):
    require_module("torch")
    run(environment(tmp_path, targets="opencl"), tmp_path, sys.executable, "-c", COMPILE)


def test_a_graph_of_cuda_tensors_is_planned_for_cuda():
    require_module("torch")
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    from tilewright.pytorch.plan import Role, Source

    with torch._subclasses.FakeTensorMode():
        graph = make_fx(lambda x, w: (x * w).relu(), tracing_mode="fake")(*torch.empty(2, 4, device="cuda"))
    source = Source(graph, Role(weights=[1]), {}, False)
    assert (source.fields, source.device.type, source.fixed) == ({"target": "cuda"}, "cuda", set())


def test_precision_tf32_reaches_the_matrix_instruction():
    from compiler.model_options import ModelOptions
    from compiler.onnx import OnnxModel, import_model
    from tests.tuner.targets.gpu.test_first_choices import H100
    from tuner.jobs.first_choices import first_choices
    from tuner.records import KernelTask

    text = (
        "two (float[256, 256] x) => (float[256, 256] y) { a = MatMul(x, u)  b = Relu(a)  y = Gemm<transB = 1>(b, v) }"
    )
    network = import_model(
        OnnxModel(written(text, u=(256, 256), v=(256, 256))), {}, "two", ModelOptions(precision="tf32")
    )
    assert len(network.calls) == 2
    for definition in network.definitions.values():
        assert "tf32.tf32" in next(first_choices(KernelTask(definition, {}, "cuda"), H100, 0, [])).candidate.code.source
