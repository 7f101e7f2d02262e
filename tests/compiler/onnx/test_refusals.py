import random

import numpy as np
import pytest
from onnx import TensorProto

from compiler.errors import ModelError
from compiler.onnx import import_model, read_model
from tests.compiler.onnx.building import imported, written
from tests.compiler.onnx.samples import classifier, residual_blocks


def test_every_unsupported_node_is_listed_and_no_other():
    model = written(
        """net (float[2, 3, 3] x, int64[2] shape) => (float[2] y, float[a, b] z) {
            a = Det(x)  b = Relu(a)  c = com.acme.Magic(b)  d = Tanh(c)  y = RandomNormalLike(d)  z = Reshape(x, shape)
            unread = NonZero(x)
        }"""
    )
    with pytest.raises(ModelError, match="4 of the model's nodes are not supported") as raised:
        imported(model)
    assert [line.split()[0] for line in raised.value.unsupported] == [
        "Det",
        "com.acme.Magic",
        "RandomNormalLike",
        "Reshape",
    ]
    assert "depends on data" in raised.value.unsupported[-1]


def test_unsupported_nodes_are_grouped_by_operator():
    nodes = " ".join(
        f"b{n} = RandomNormalLike(a{n})  c{n} = Bernoulli(b{n})  a{n + 1} = com.acme.Magic(c{n})" for n in range(20)
    )
    with pytest.raises(ModelError, match="60 of the model's nodes") as raised:
        imported(written(f"net (float[3] a0) => (float[3] a20) {{ {nodes} }}"))
    assert len(str(raised.value).splitlines()) == 4
    assert raised.value.unsupported[0] == (
        "RandomNormalLike (20 nodes: (node 1), (node 4), (node 7), …): there is no translation for it"
    )


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({}, "-p batch=1; missing: batch"),
        ({"batch": 1, "bach": 1}, "no symbolic dimension bach; it has batch"),
        ({"batch": 1.5}, "whole number"),
        ({"batch": -1}, "whole number"),
    ],
)
def test_dimensions_are_asked_for_by_name(params, cause):
    with pytest.raises(ModelError, match=cause):
        imported(classifier(), **params)


@pytest.mark.parametrize("where", ["weight", "attribute"])
def test_no_path_in_a_model_is_read(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").write_bytes(bytes(8))
    model = written(
        "net (float[2] x) => (float[2] y) { c = Constant<value = float[2] {1, 2}>()  y = Sum(x, c, w) }", w=(2,)
    )
    tensor = model.graph.initializer[0] if where == "weight" else model.graph.node[0].attribute[0].t
    tensor.CopyFrom(TensorProto(name=tensor.name, dims=[2], data_type=1, data_location=TensorProto.EXTERNAL))
    tensor.external_data.add(key="location", value="private")
    with pytest.raises(ModelError, match="external files"):
        imported(model)


def test_a_constant_that_would_fill_the_memory_is_never_made():
    model = written(
        "net (float[1] x) => (float y) { big = ConstantOfShape(n)  s = Add(big, x)  y = ReduceSum<keepdims = 0>(s) }",
        n=np.array([2**32]),
    )
    with pytest.raises(ModelError, match="limit"):
        imported(model)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Conv(image, taps)", "Conv .*: working out the model's constants takes [0-9,]+ operations"),
        ("DeformConv(image, taps, image)", "DeformConv .*: .* needs [0-9,.]+ GiB of memory"),
        ("Resize(x, , , sizes)", "Resize .*: it needs a table of 1,000,000,000 positions"),
        ('Pad<mode = "edge">(x, pads)', "Pad .*: it needs a table of 1,000,000,001 positions"),
    ],
)
def test_a_tiny_model_cannot_ask_for_huge_work_or_scratch_memory(node, cause):
    model = written(
        f"""net (float[1, 1, 1, 1] x) => (float[a, b, c, d] y) {{
            image = ConstantOfShape(large)  taps = ConstantOfShape(half)
            c = {node}  y = Add(c, x)
        }}""",
        opset=19,
        large=[1, 1, 1000, 1000],
        half=[1, 1, 500, 500],
        sizes=[1, 1, 1, 10**9],
        pads=[0] * 7 + [10**9],
    )
    with pytest.raises(ModelError, match=f"{cause}.* past the limit"):
        imported(model)


@pytest.mark.parametrize("content", [b"", b"def f(X: f32[4]):\n", b"PK\x03\x04" + bytes(99)])
def test_another_kind_of_file_is_named(content):
    with pytest.raises(ModelError, match="not an ONNX model"):
        read_model(content)


def test_a_damaged_model_is_imported_or_refused_and_nothing_else():
    rng, whole, refused = random.Random(0), residual_blocks(1).SerializeToString(), 0
    for _ in range(400):
        content = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for _ in range(rng.randint(1, 2)):
            # The weights lie in the middle, and any bytes will do for them.
            content[rng.randrange(-150, 500) % len(content)] = rng.choice([0, 1, 2, 7, 127, 255, rng.randrange(256)])
        try:
            import_model(read_model(bytes(content)), {}, "net")
        except ModelError:
            refused += 1
    assert 200 < refused < 400
