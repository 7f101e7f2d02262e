"""Operators keep their accuracy where the obvious formula would lose it."""

from fractions import Fraction

import numpy as np
import pytest

from tests.compiler.onnx.building import loaded, written
from tests.tools import require_module

SMALL = -np.geomspace(1e-12, 60, 64)


@pytest.mark.parametrize(("kind", "dtype", "tolerance"), [("float", "f4", 1e-5), ("double", "f8", 1e-11)])
def test_activations_are_accurate_where_their_results_are_tiny(kind, dtype, tolerance):
    outputs = ", ".join(f"{kind}[64] {name}" for name in ("soft", "mish", "elu", "selu"))
    nodes = "soft = Softplus(x)  mish = Mish(x)  elu = Elu(x)  selu = Selu<alpha = 2.0, gamma = 3.0>(x)"
    x = SMALL.astype(dtype).astype("f8")
    results = loaded(written(f"net ({kind}[64] x) => ({outputs}) {{ {nodes} }}", 22))(x.astype(dtype))
    soft = np.log1p(np.exp(x))
    np.testing.assert_allclose([*results.values()], [soft, x * np.tanh(soft), np.expm1(x), 6 * np.expm1(x)], tolerance)


@pytest.mark.parametrize(("kind", "bits"), [("int8", 8), ("int32", 32), ("int64", 64)])
def test_integer_division_truncates_even_at_the_least_integer(kind, bits):
    least, vector = -(1 << bits - 1), f"{kind}[9]"
    pairs = [(least, 2), (least, 3), (least, -3), (5, least), (-5, least), (least, least), (7, -2), (-7, 2), (-6, 2)]
    model = written(
        f"net ({vector} x, {vector} y) => ({vector} q, {vector} r) {{ q = Div(x, y)  r = Mod<fmod = 1>(x, y) }}"
    )
    results, quotients = loaded(model)(*np.array(pairs, kind).T), [int(Fraction(x, y)) for x, y in pairs]
    assert results["q"].tolist() == quotients
    assert results["r"].tolist() == [x - q * y for (x, y), q in zip(pairs, quotients, strict=True)]


@pytest.mark.parametrize(
    ("length", "expected"), [(5, [1, np.inf, np.inf, np.inf, 3]), (2, [1, 3])], ids=["some whole", "all whole"]
)
def test_a_linear_resize_takes_a_pixel_that_it_hits_as_it_is(length, expected):
    node = 'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , , sizes)'
    model = written(f"net (float[1, 3] x) => (float[1, {length}] y) {{ y = {node} }}", sizes=[1, length])
    assert loaded(model)(np.float32([[1, np.inf, 3]]))["y"].tolist() == [expected]


@pytest.mark.parametrize(("kind", "dtype", "mean"), [("float", "f4", 1e4), ("float16", "f2", 300)])
def test_a_group_norm_survives_a_large_mean(kind, dtype, mean):
    gain, bias = np.arange(1, 7, dtype=dtype), np.arange(6, dtype=dtype)
    node = "GroupNormalization<num_groups = 2>(x, gain, bias)"
    model = written(f"net ({kind}[2, 6, 5] x) => ({kind}[2, 6, 5] y) {{ y = {node} }}", 21, gain=gain, bias=bias)
    x = (np.random.default_rng(0).standard_normal((2, 6, 5)) + mean).astype(dtype)
    groups = x.astype("f8").reshape(2, 2, 15)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    result = loaded(model)(x)["y"]
    assert result.dtype == dtype
    np.testing.assert_allclose(result, standard.reshape(x.shape) * gain[:, None] + bias[:, None], atol=0.02)


def test_a_half_output_that_depends_only_on_indices_is_written_as_f16():
    model = written("eye (float16[2, 7] x) => (float16[2, 7] y) { y = EyeLike <k: int = 2> (x) }")
    result = loaded(model)(x=np.ones((2, 7), "f2"))["y"]
    np.testing.assert_array_equal(result, np.eye(2, 7, 2, "f2"), strict=True)


def test_half_attention_keeps_scores_that_are_past_the_range_of_f16():
    inputs = ", ".join(f"float16[1, 1, 4, 8] {name}" for name in "qkv")
    model = written(f"net ({inputs}) => (float16[1, 1, 4, 8] y) {{ y = Attention(q, k, v) }}", 23)
    q, k, v = (np.random.default_rng(0).standard_normal((3, 4, 8)) * [[[900]], [[900]], [[1]]]).astype("f2")
    scores = q.astype("f8") @ k.astype("f8").T / np.sqrt(8)
    assert scores.max() > np.finfo("f2").max
    np.testing.assert_array_equal(loaded(model)(*(x[None, None] for x in (q, k, v)))["y"][0, 0], v[scores.argmax(1)])


@pytest.mark.parametrize("alignment", ["half_pixel", "align_corners"])
@pytest.mark.parametrize(("old", "new"), [((5, 7), (11, 3)), ((1, 2), (4, 9)), ((37, 37), (16, 16))])
def test_a_cubic_resize_agrees_with_pytorch(old, new, alignment):
    require_module("torch")
    import torch

    node = f'Resize<mode = "cubic", coordinate_transformation_mode = "{alignment}">(x, , , sizes)'
    model = written(f"net (float{[1, 2, *old]} x) => (float{[1, 2, *new]} y) {{ y = {node} }}", sizes=[1, 2, *new])
    x = np.random.default_rng(0).standard_normal((1, 2, *old))
    wanted = torch.nn.functional.interpolate(
        torch.tensor(x), new, mode="bicubic", align_corners=alignment == "align_corners"
    )
    np.testing.assert_allclose(loaded(model)(x.astype("f4"))["y"], wanted, atol=1e-5)
