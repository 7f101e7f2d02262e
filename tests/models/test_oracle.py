"""The check of a whole model sides with PyTorch where it leaves ONNX Runtime, and explains a failure."""

from dataclasses import replace

import numpy as np
import pytest

from compiler.graph.operators import resize
from compiler.onnx import OnnxModel
from compiler.onnx.operators import TRANSLATORS
from tests.compiler.onnx.building import loaded, written
from tests.models.test_faults import NEAREST, floats, ramp
from tuner.model_check.agreement import HALF_TOLERANCE, TOLERANCE
from tuner.model_check.oracle import Oracle
from tuner.model_check.reference import Reference

SPOILT = np.float32([[[np.nan, 1, 2, np.nan, -np.inf, -np.inf, 3, 0, 5, 4]]])
AGAINST_PYTORCH = {
    f"{NEAREST}(x, , , sizes)": (ramp(1, 1, 14), lambda t, x: t.nn.functional.interpolate(x, 2)),
    f"{NEAREST}(x, , scales)": (ramp(1, 1, 16), lambda t, x: t.nn.functional.interpolate(x, scale_factor=1.2)),
    'Resize<mode = "linear">(x, , scales)': (
        floats(1, 1, 16),
        lambda t, x: t.nn.functional.interpolate(x, scale_factor=1.2, mode="linear"),
    ),
    "MaxPool<kernel_shape = [2], strides = [2]>(x)": (SPOILT, lambda t, x: t.max_pool1d(x, 2)),
    "ReduceMin<keepdims = 0>(x)": (SPOILT[..., 1:], lambda t, x: x.min()),
    "ArgMax<axis = 2, keepdims = 0>(x)": (SPOILT[..., 1:], lambda t, x: x.argmax(2)),
    "Relu(x)": (SPOILT, lambda t, x: x.relu()),
    'ScatterElements<axis = 2, reduction = "max">(x, at, x)': (
        SPOILT,
        lambda t, x: x.scatter_reduce(2, t.arange(10).flip(0).reshape(1, 1, 10), x, "amax"),
    ),
    'MaxPool<kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER">(x)': (
        floats(1, 1, 9),
        lambda t, x: t.max_pool1d(t.nn.functional.pad(x, (2, 2), value=-np.inf), 3, 1, dilation=2),
    ),
    'AveragePool<kernel_shape = [3], auto_pad = "SAME_LOWER">(x)': (
        floats(1, 1, 9),
        lambda t, x: t.avg_pool1d(x, 3, 1, 1, count_include_pad=False),
    ),
    "ReduceProd<keepdims = 0>(x)": (np.arange(1, 40).reshape(1, 1, -1), lambda t, x: x.prod()),
    "Softplus(x)": (np.float64([[[1e200, -50, 1]]]), lambda t, x: t.nn.functional.softplus(x)),
    "Sigmoid(x)": (np.float32([[[-30, -18, 0]]]), lambda t, x: x.sigmoid()),
    "LogSoftmax(x)": (np.float32([[[np.inf, 1, 2]]]), lambda t, x: x.log_softmax(2)),
    "ReduceMean<keepdims = 0>(x)": (np.full((1, 1, 3_000_000), 0.7, "f4"), lambda t, x: x.mean()),
    "InstanceNormalization(x, one, one)": (
        floats(1, 1, 9) + 1e5,
        lambda t, x: t.nn.functional.instance_norm(x.double()) + 1,
    ),
    "GroupNormalization<num_groups = 1>(x, one, one)": (
        floats(1, 1, 9) + 1e5,
        lambda t, x: t.nn.functional.group_norm(x.double(), 1) + 1,
    ),
    "BatchNormalization(x, one, one, one, one)": (
        floats(1, 1, 9),
        lambda t, x: t.nn.functional.batch_norm(x.double(), *t.ones(4, 1).double()),
    ),
    "Clip(x, , half)": (SPOILT, lambda t, x: x.clamp(max=0.5)),
    "Pow(x, half)": (SPOILT, lambda t, x: x**0.5),
    "Cast<to = 2>(x)": (np.float32([[[-1.5, 3.9, 300]]]), lambda t, x: x.int().byte()),
}


@pytest.mark.parametrize("node", AGAINST_PYTORCH)
def test_the_oracle_gives_what_pytorch_does(node):
    torch, (x, by_torch) = pytest.importorskip("torch"), AGAINST_PYTORCH[node]
    weights = {
        "sizes": [1, 1, 2],
        "scales": np.float32([1, 1, 1.2]),
        "one": np.ones(1, "f4"),
        "half": np.float32(0.5),
        "at": [[[*range(10)[::-1]]]],
    }
    kind = {"float32": "float", "float64": "double"}.get(x.dtype.name, x.dtype.name)
    model = written(f"net ({kind}{list(x.shape)} x) => ({kind}[] y) {{ y = {node} }}", 18, **weights)
    np.testing.assert_allclose(
        Oracle(OnnxModel(model)).run({"x": x})["y"], by_torch(torch, torch.from_numpy(x)), rtol=2e-5
    )


def failure(model):
    reference = Reference(OnnxModel(model), {})
    expected = reference.draw()
    return reference.mismatch(expected, list(loaded(model)(expected.inputs).values()))


def test_a_failure_names_the_first_node_that_diverges_the_tolerance_and_what_to_do(monkeypatch):
    model = written("net (float[9] x) => (float[9] y) { a = Exp(x)  b = Sin(a)  c = Neg(b)  y = Sin(c) }")
    model.graph.node[1].name = "/layer.1/wave"
    monkeypatch.setitem(TRANSLATORS, "Sin", lambda node: TRANSLATORS["Tanh"](replace(node, op="Tanh")))
    message = failure(model)
    assert "diverges from ONNX Runtime is Sin '/layer.1/wave', whose output 'b'[" in message
    assert "tolerance is 0.001" in message and "please report it" in message


def test_a_fault_between_nodes_is_said_to_lie_there():
    reference = Reference(OnnxModel(written("net (float[9] x) => (float[9] y) { a = Exp(x)  y = Neg(a) }")), {})
    expected = reference.draw()
    assert "fused and linked, and first shows at Neg" in reference.mismatch(expected, [expected.outputs["y"] * 1.01])


def test_the_wrong_side_of_a_tie_in_a_resize_is_caught(monkeypatch):
    model = written(f"net (float[1, 14] x) => (float[1, 18] y) {{ y = {NEAREST}(x, , , sizes) }}", sizes=[1, 18])
    monkeypatch.setitem(resize.ROUNDINGS, "floor", lambda numerators, denominator: (numerators - 1) // denominator)
    assert "y[0, 9]" in failure(model)


@pytest.mark.parametrize(("inner", "tolerance"), [(1, TOLERANCE), (10, HALF_TOLERANCE)])
def test_the_tolerance_follows_the_narrowest_float_on_the_way(inner, tolerance):
    model = written(
        f"net (float[9] x) => (float[9] y) {{ a = Cast<to = {inner}>(x)  b = Exp(a)  y = Cast<to = 1>(b) }}"
    )
    assert Reference(OnnxModel(model), {}).draw().tolerance == tolerance


def test_inputs_are_found_that_stay_inside_a_table_and_give_finite_outputs():
    text = """net (float[9] x, int64[9] i) => (float[9] y, float[9] z)
    { a = Sub(x, one)  y = Log(a)  b = Neg(one)  z = Gather(b, i) }"""
    expected = Reference(OnnxModel(written(text, one=np.ones(1, "f4"))), {}).draw()
    assert np.isfinite(expected.outputs["y"]).any() and not expected.inputs["i"].any()


@pytest.mark.parametrize(
    "weights", [[-1] * 9, [1] * 9, [-4, -3, -2, -1, -1, 1, 1, 1, 1], [4, 3, 2, 1, 1, -1, -1, -1, -1]]
)
def test_inputs_are_found_whichever_sign_a_logarithm_needs(weights):
    model = written("net (float[1, 9] x) => (float[1] y) { a = MatMul(x, w)  y = Log(a) }", w=np.float32(weights))
    assert failure(model) is None


def test_a_log_softmax_near_0_keeps_its_digits_where_onnx_runtime_loses_them():
    model = written("net (float[3] x) => (float[3] y) { a = LogSoftmax(x)  y = Sign(a) }")
    reference, x = Reference(OnnxModel(model), {}), np.float32([0, 45, 1])
    assert loaded(model)(x)["y"].tolist() == [-1, -1, -1]
    assert reference.mismatch(reference.expect({"x": x}), [np.float32([-1, -1, -1])]) is None
    assert reference.mismatch(reference.expect({"x": x}), [np.float32([0, 0, -1])])


def test_a_maximum_of_zeros_may_have_either_sign_only_if_they_have_both():
    model = written("net (float[2] x, float[1] n) => (float[1] y) { a = ReduceMax(x)  y = Pow(a, n) }")
    reference, infinity = Reference(OnnxModel(model), {}), np.float32([np.inf])
    tied, positive = (reference.expect({"x": np.float32([0, other]), "n": np.float32([-3])}) for other in (-0.0, 0.0))
    assert reference.mismatch(tied, [infinity]) is None and reference.mismatch(tied, [-infinity]) is None
    assert reference.mismatch(positive, [infinity]) is None and reference.mismatch(positive, [-infinity])


def test_an_output_that_is_nan_whatever_the_inputs_does_not_stop_the_check():
    assert (
        failure(written("net (float[9] x) => (float[9] y, float[1] z) { y = Exp(x)  z = Log(m) }", m=np.float32([-1])))
        is None
    )


def test_a_result_that_is_only_rounding_error_is_accepted_but_not_any_result():
    model = written("net (float[7, 33] x) => (float[1, 1] y) { m = ReduceMean(x)  c = Sub(x, m)  y = ReduceSum(c) }")
    assert failure(model) is None
    reference = Reference(OnnxModel(model), {})
    assert reference.mismatch(reference.draw(), [np.float32([[0.01]])])
