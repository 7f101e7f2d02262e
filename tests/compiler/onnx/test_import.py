"""What a graph becomes: which kernels, in which layouts, and where their tensors lie."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from compiler.frontend import parse
from compiler.onnx.reading import MOST_NODES
from tests.compiler.onnx.building import imported, loaded, written
from tests.compiler.onnx.samples import classifier, residual_blocks


def called(network):
    return [list(network.definitions)[call.kernel] for call in network.calls]


def assert_right(model, **params):
    running, rng = loaded(model, **params), np.random.default_rng(1)
    feeds = {t.name: rng.standard_normal(t.shape, "f4") for t in imported(model, **params).inputs}
    for ours, theirs in zip(running(feeds).values(), ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_layers_that_differ_only_in_their_weights_share_one_readable_definition():
    network = imported(classifier(), batch=3)
    assert called(network) == ["matmul_add_relu_1", "matmul_add_relu_1", "softmax_1"]
    assert network.definitions["matmul_add_relu_1"] == (
        "def matmul_add_relu_1(X: f32[3, 24], W: const[f32[24, 24]], W_2: const[f32[24]]):\n"
        "    MatMul[i:3, j:24] = sum[r:24](X[i, r] * W[r, j])\n"
        "    Y[i:3, j:24] = max(MatMul[i, j] + W_2[j], 0.0)\n"
        "    return Y\n"
    )
    assert_right(classifier(), batch=3)


def test_norms_and_residuals_join_their_convolution_and_nothing_is_transposed_between_two():
    network = imported(residual_blocks(3))
    block = "conv_batchnormalization_add_relu_1"
    assert called(network) == ["transpose_1", "conv_1", block, block, block, "globalaveragepool_1"]
    assert parse(network.definitions[block], {}).inputs[0].shape == (10, 10, 8)
    assert_right(residual_blocks(3))


def test_the_workspace_does_not_grow_with_depth():
    assert imported(residual_blocks(12)).activation_bytes == imported(residual_blocks(2)).activation_bytes


def test_shape_arithmetic_and_constants_leave_no_kernel():
    model = written(
        """net (float[batch, 4, 6] x) => (float[batch, 5] y) {
            shape = Shape(x)  rows = Gather(shape, zero)  flat = Concat<axis = 0>(rows, rest)  v = Reshape(x, flat)
            turned = Transpose(w)  doubled = Add(turned, turned)  y = MatMul(v, doubled)
        }""",
        zero=np.array([0]),
        rest=np.array([-1]),
        w=(5, 24),
    )
    assert len(imported(model, batch=2).calls) == 1
    assert_right(model, batch=2)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("found = NonZero(numbers)  places = Squeeze(found, first)", [0, 2, 3]),
        ("places = Unique(numbers)", [0, 1, 3]),
        ("kept = Cast<to = 9>(numbers)  places = Compress(numbers, kept)", [3, 1, 3]),
    ],
)
def test_a_constant_is_worked_out_even_if_its_size_depends_on_its_elements(nodes, expected):
    model = written(
        f"net (float[4] x) => (float[n] y) {{ {nodes}  y = Gather(x, places) }}", numbers=[3, 0, 1, 3], first=[0]
    )
    assert loaded(model)(np.arange(4, dtype="f4"))["y"].tolist() == expected


def test_attention_is_one_kernel_that_never_stores_its_scores():
    model = written(
        """net (float[1, 16, 2, 4] q, float[1, 16, 2, 4] k, float[1, 16, 2, 4] v) => (float[1, 2, 16, 4] y) {
            qs = Transpose<perm = [0, 2, 1, 3]>(q)  ks = Transpose<perm = [0, 2, 3, 1]>(k)
            vs = Transpose<perm = [0, 2, 1, 3]>(v)
            scores = MatMul(qs, ks)  scaled = Mul(scores, half)  p = Softmax(scaled)  y = MatMul(p, vs)
        }""",
        half=np.float32(0.5),
    )
    network = imported(model)
    assert (len(network.calls), network.activation_bytes) == (1, 0)
    assert_right(model)


def test_an_output_may_be_an_input_a_constant_or_read_again():
    assert_right(
        written(
            """net (float[2, 3] x, float[3] unused) => (float[2, 3] same, float[3] c, float[2, 3] a, float[2, 3] b) {
                same = Identity(x)  c = Neg(w)  a = Exp(x)  b = Add(a, c)
            }""",
            w=(3,),
        )
    )


def test_names_are_only_ever_text():
    model, name = written("net (float[2] x) => (float[2] y) { y = Neg(x) }"), '*/ "é\n#error 0:\\'
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = "out"
    np.testing.assert_array_equal(loaded(model)({name: np.ones(2, "f4")})["out"], [-1, -1])


def test_a_layer_norm_gives_its_statistics_from_the_same_kernel():
    model = written(
        """net (float[5, 24] x) => (float[5, 24] y, float[5, 1] mean, float[5, 1] scale) {
            y, mean, scale = LayerNormalization(x, gain, bias)
        }""",
        gain=(24,),
        bias=(24,),
    )
    network = imported(model)
    assert ([call.outputs for call in network.calls], network.activation_bytes) == ([3], 0)
    assert_right(model)


def test_a_model_at_the_limit_on_nodes_is_taken():
    """It is one chain, far longer than Python's stack, and thousands of its nodes read the input."""
    step = "b{n} = Transpose(a{n})  c{n} = Identity(b{n})  d{n} = Transpose(c{n})  a{next} = Add(d{n}, a0)"
    steps = MOST_NODES // 4
    nodes = " ".join(step.format(n=n, next=n + 1) for n in range(steps))
    network = imported(written(f"net (float[2, 3] a0) => (float[2, 3] a{steps}) {{ {nodes} }}"))
    assert len(network.definitions) <= 3 and len(network.calls) < steps / 100
