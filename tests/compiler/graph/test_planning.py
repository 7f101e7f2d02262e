"""Graphs that are built without any model format: their kinds, their kernels and their results."""

from operator import add, mul, sub

import numpy as np
import pytest

import tilewright
from compiler.graph import Graph, constant, given, plan
from compiler.graph.operators.activations import relu
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.gathers import gather
from compiler.graph.operators.normalisations import rms_norm, softmax
from compiler.graph.operators.products import einsum, matmul
from compiler.graph.operators.reductions import LARGEST, MEAN, TOTAL, cumsum, reduce
from compiler.graph.operators.views import concatenate, pad, reshape, strided_slice, transpose
from compiler.graph.operators.windows import conv, pool
from compiler.graph.tensors import Kind
from compiler.ir.dtypes import DType
from compiler.scalars import exp
from tests.compiler.onnx.building import bundled


def floats(*shape):
    return given(DType.f32, shape)


def weights(*shape):
    return constant(np.random.default_rng(0).standard_normal(shape), DType.f32)


def run(graph):
    """Random inputs, and the outputs that the built network gives for them."""
    rng = np.random.default_rng(1)
    inputs = {name: rng.standard_normal(tensor.shape, "f4") for name, tensor in graph.inputs.items()}
    return inputs, tilewright.load(bundled(plan(graph, "net")))(inputs)


def outputs_of_calls(graph):
    return [call.outputs for call in plan(graph, "net").calls]


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda x: x, Kind.given),
        (lambda x: reshape(transpose(x, (0, 2, 1)), (8, 16)), Kind.view),
        (lambda x: pad(x, {1: (1, 1)}), Kind.view),
        (lambda x: gather(x, constant(1, DType.i64), 0), Kind.view),
        (lambda x: gather(x, given(DType.i64, (3,)), 0), Kind.pointwise),
        (lambda x: einsum("abc,abc->abc", [x, x]), Kind.pointwise),
        (lambda x: einsum("abc,abc->ab", [x, x]), Kind.reduction),
        (lambda x: einsum("abc,adc->abd", [x, x]), Kind.product),
        (lambda x: reduce(reshape(x, (4, 32)), MEAN, [1]), Kind.reduction),
        (lambda x: pool(x, LARGEST, [2], strides=[2]), Kind.reduction),
        (lambda x: pool(x, LARGEST, [3]), Kind.product),
        (lambda x: matmul(strided_slice(x, {2: range(2)}), floats(2, 2)), Kind.product),
    ],
)
def test_a_kind_follows_from_the_reads(make, kind):
    assert make(floats(2, 8, 8)).kind is kind


def test_a_strided_convolution_and_its_activation():
    x, w = floats(1, 3, 9, 9), weights(4, 3, 3, 3)
    inputs, outputs = run(Graph({"x": x}, {"y": pointwise(relu, conv(x, w, strides=(2, 2)))}))
    windows = np.lib.stride_tricks.sliding_window_view(inputs["x"], (3, 3), (2, 3))[:, :, ::2, ::2]
    np.testing.assert_allclose(outputs["y"], np.einsum("nchwrs,kcrs->nkhw", windows, w.data).clip(0), 1e-4, 1e-5)


@pytest.mark.parametrize("between", [lambda s: softmax(s, [1]), lambda s: rms_norm(s, [1], weights(32), 1e-5)])
def test_a_large_tensor_between_two_products_is_never_stored(between):
    q, k, v = floats(32, 4), floats(4, 32), floats(32, 4)
    network = plan(Graph({"q": q, "k": k, "v": v}, {"y": matmul(between(matmul(q, k)), v)}), "net")
    assert (len(network.calls), network.activation_bytes) == (1, 0)


def test_a_product_with_weights_takes_only_its_epilogue():
    x = floats(32, 4)
    y = matmul(softmax(pointwise(relu, matmul(x, weights(4, 32))), [1]), weights(32, 4))
    assert outputs_of_calls(Graph({"x": x}, {"y": y})) == [1, 1, 1]


def test_a_tensor_that_a_later_kernel_needs_is_a_second_result():
    """The residual stream of a transformer: the sum is normalised at once, and added to again after a product."""
    a, b, gain, w = floats(6, 16), floats(6, 16), weights(16), weights(16, 16)
    total = pointwise(add, a, b)
    graph = Graph({"a": a, "b": b}, {"y": pointwise(add, matmul(rms_norm(total, [1], gain, 1e-5), w), total)})
    assert outputs_of_calls(graph) == [2, 1]
    inputs, outputs = run(graph)
    stream = inputs["a"] + inputs["b"]
    normalised = stream / np.sqrt((stream**2).mean(1, keepdims=True) + 1e-5) * gain.data
    np.testing.assert_allclose(outputs["y"], normalised @ w.data + stream, 1e-4, 1e-5)


def test_outputs_that_read_each_other_are_written_in_place():
    x = floats(5, 7)
    powers = pointwise(exp, x)
    graph = Graph({"x": x}, {"total": reduce(powers, TOTAL, [1]), "powers": powers, "again": powers})
    assert plan(graph, "net").activation_bytes == 0 and sorted(outputs_of_calls(graph)) == [1, 2]
    inputs, outputs = run(graph)
    np.testing.assert_allclose(outputs["total"], np.exp(inputs["x"]).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose([outputs["powers"], outputs["again"]], [np.exp(inputs["x"])] * 2, 1e-5)


def test_planning_leaves_the_graph_as_it_is():
    x = floats(4, 8)
    square = pointwise(mul, x, x)
    y = pointwise(sub, square, x)
    graph, bodies = Graph({"x": x}, {"y": y}), (square.body, y.body)
    assert plan(graph, "net") == plan(graph, "net") and (square.body, y.body) == bodies


def test_repeated_squaring_does_not_make_a_formula_explode():
    y = x = floats(4)
    for _ in range(60):
        y = pointwise(mul, y, y)
    assert len(plan(Graph({"x": x}, {"y": y}), "net").calls) <= 2


def test_the_workspace_is_reused_when_many_tensors_are_live():
    x = floats(16)
    parts = [cumsum(x, 0) for _ in range(40)]
    graph = Graph({"x": x}, {"y": cumsum(concatenate(parts, 0), 0)})
    assert plan(graph, "net").activation_bytes < 3 * 40 * 16 * 4  # four such sets of tensors are made
    inputs, outputs = run(graph)
    np.testing.assert_allclose(outputs["y"], np.tile(inputs["x"].cumsum(), 40).cumsum(), 1e-4, 1e-4)


def test_an_index_is_traced_to_its_input_even_into_a_table_of_one_row():
    ids = given(DType.i32, (3,))
    first, others = (strided_slice(pad(ids, {0: (0, 1)}), {0: part}) for part in (range(1), range(2, 4)))
    outputs = {"a": gather(weights(1, 4), first, 0), "b": gather(weights(9, 4), others, 0)}
    assert plan(Graph({"ids": ids}, outputs), "net").index_limits == ([1, 0, 9],)
