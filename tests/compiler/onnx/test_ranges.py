"""Models whose dimensions vary, each run from one bundle at many sizes beside ONNX Runtime."""

import io

import numpy as np
import onnx
import pytest

from compiler.errors import ModelError
from compiler.graph import plan, stored_form
from compiler.onnx import read_model, translate
from tests.compiler.onnx.building import imported, written
from tests.compiler.onnx.ranged import as_params, assert_agrees, by_the_rules
from tests.tools import require_module

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")

LAYER = """net (float[batch, length, 8] x) => (float[batch, length, 24] y) {
    product = MatMul(x, w)
    y = Relu(product)
}"""
LOOKUP = """net (int64[batch, length] ids, float[rows, 4] table) => (float[batch, length, 4] y) {
    y = Gather(table, ids)
}"""


class Decoder(nn.Module):
    """It takes positions from a range, slices a table, joins a prefix, and builds a causal and a padding mask."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(11, 16), nn.Embedding(40, 16)
        self.prefix, self.bias = nn.Parameter(torch.randn(1, 2, 16)), nn.Parameter(torch.randn(40, 16))
        self.mixed, self.norm = nn.Linear(16, 48), nn.LayerNorm(16)

    def forward(self, x):
        batch, length = x.shape
        tokens = self.words(x) + self.places(torch.arange(length)) + self.bias[:length]
        tokens = torch.cat([self.prefix.expand(batch, -1, -1), tokens], 1)
        q, k, v = (part.view(batch, length + 2, 2, 8).transpose(1, 2) for part in self.mixed(tokens).split(16, -1))
        is_real = torch.cat([torch.ones(batch, 2, dtype=torch.bool), x > 0], 1)
        allowed = torch.ones(length + 2, length + 2).tril().bool() & is_real[:, None, None]
        attended = (q @ k.transpose(2, 3)).masked_fill(~allowed, -1e9).softmax(-1) @ v
        result = self.norm(attended.transpose(1, 2).reshape(batch, -1, 16))
        return result[:, -1] + result[:, 1:].mean(1)


class Pyramid(nn.Module):
    """It halves an image twice, and resizes it both by a factor and to the size of another."""

    def __init__(self):
        super().__init__()
        self.down, self.deep, self.out = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1), nn.Conv2d(16, 2, 1)

    def forward(self, x):
        half = self.down(x).relu()
        deep = nn.functional.interpolate(self.deep(half), size=half.shape[2:], mode="bilinear")
        deep = deep + nn.functional.interpolate(x[:, :1], size=half.shape[2:], mode="bicubic")
        joined = self.out(torch.cat([half, deep * deep.mean((2, 3), keepdim=True)], 1))
        return nn.functional.max_pool2d(nn.functional.interpolate(joined, scale_factor=2.0), 3, 2, 1).flatten(1)


MODULES = {
    "decoder": (Decoder, torch.ones(3, 7, dtype=torch.int64), {0: "batch", 1: "length"}),
    "pyramid": (Pyramid, torch.randn(2, 3, 18, 21), {0: "batch", 2: "height", 3: "width"}),
}
RANGES = {"batch": (1, 3), "length": (1, 37), "height": (5, 30), "width": (6, 23)}


def exported(name, exporter):
    torch.manual_seed(0)
    make, example, axes = MODULES[name]
    if exporter == "export":
        require_module("onnxscript")
        arguments = {"input_names": ["x"], "dynamic_shapes": {"x": axes}, "verbose": False}
        return torch.onnx.export(make().eval(), (example,), **arguments).model_proto
    arguments = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "dynamo": False}
    torch.onnx.export(make().eval(), (example,), file := io.BytesIO(), **arguments)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("exporter", ["tracing", "export"])
@pytest.mark.parametrize("name", MODULES)
def test_both_exporters_keep_their_dimensions(name, exporter):
    ranges = {axis: RANGES[axis] for axis in MODULES[name][2].values()}
    network, _ = assert_agrees(exported(name, exporter), ranges, by_the_rules)
    assert [size.name for size in network.sizes] == list(ranges)


def test_a_layer_takes_all_tokens_as_one_range_of_rows():
    network, model = assert_agrees(written(LAYER, w=(8, 24)), {"batch": (1, 4), "length": (2, 9)})
    assert network.params(0) == {"M": {"min": 2, "max": 36}} and "M=batch * length" in network.text()
    with pytest.raises(ValueError, match=r"length 10, which is outside its range, 2\.\.9"):
        model(x=np.zeros((1, 10, 8), "f4"))


def test_a_deep_layer_takes_its_own_height_and_width():
    network = imported(exported("pyramid", "tracing"), batch=1, **as_params({"height": (5, 30), "width": (6, 23)}))
    assert {"M": {"min": 3, "max": 15}, "N": {"min": 3, "max": 12}} in map(
        network.params, range(len(network.definitions))
    )


def test_an_index_is_held_to_the_true_length_of_its_table():
    _, model = assert_agrees(written(LOOKUP), {"batch": (1, 3), "length": (1, 5), "rows": (2, 9)})
    table = np.arange(20, dtype="f4").reshape(5, 4)
    assert model(ids=np.array([[4, -5]]), table=table)["y"][0, :, 0].tolist() == [16, 0]
    with pytest.raises(ValueError, match="a table of 5 rows"):
        model(ids=np.array([[4, 5]]), table=table)


def test_an_output_that_is_empty_at_every_size_is_never_written():
    model = written("net (float[length, 3] x) => (float[length, 0] y) { y = Slice(x, at, at, axis) }", at=[1], axis=[1])
    network, _ = assert_agrees(model, {"length": (1, 9)})
    assert all(":0]" in text for text in network.definitions.values())


def test_a_dimensions_name_stays_text():
    model, name = written(LAYER, w=(8, 24)), "length */ 1\n#"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = name
    _, running = assert_agrees(model, {"batch": 2, name: (1, 5)})
    assert running.sizes == {name: range(1, 6)}


def test_a_graph_keeps_its_ranges_in_its_stored_form():
    whole = read_model(exported("decoder", "tracing").SerializeToString())
    graph, kept = translate(whole, as_params({"batch": (1, 3), "length": (1, 37)})), []
    text = stored_form.dumps(graph, lambda array: kept.append(array.tobytes()) or str(len(kept) - 1))
    assert plan(stored_form.loads(text, lambda reference: kept[int(reference)]), "n").text() == plan(graph, "n").text()


@pytest.mark.parametrize(
    ("body", "weights", "cause"),
    [
        ("y = Add(x, w)", {"w": (5,)}, "length"),
        ("y = Reshape(x, w)", {"w": np.array([2, 10])}, "length"),
    ],
)
def test_what_cannot_vary_is_refused_with_the_reason(body, weights, cause):
    model = written(f"net (float[4, length] x) => (float[?, ?] y) {{ {body} }}", **weights)
    with pytest.raises(ModelError, match=cause):
        imported(model, **as_params({"length": (2, 9)}))
