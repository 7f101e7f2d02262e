"""Weights stay where they lie in a model's files, and a damaged reference is refused."""

import mmap
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto

import tilewright
from compiler.errors import ModelError
from compiler.graph.limits import MODEL_BYTES
from compiler.onnx import external_locations, import_model, read_model
from tests.compiler.onnx.building import bundled, written

LAYERS = """net (float[1, 8, 3, 3] x) => (float[1, 24] y) {
    c = Conv(x, filters)  flat = Flatten(c)  g = Gemm<transB = 1>(flat, square)
    turned = Transpose(wide)  left, right = Split<axis = 1>(turned)  y = MatMul(g, right)
}"""


def layers():
    return written(LAYERS, filters=(40, 8, 3, 3), square=(40, 40), wide=(48, 40))


def refer(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def with_external_weights(model, location="weights/all.bin"):
    """The model's bytes, and those of the file that its weights were moved to. No offset is aligned."""
    content = b"?"
    for tensor in model.graph.initializer:
        data = tensor.raw_data
        refer(tensor, location=location, offset=len(content), length=len(data))
        content += data
    return model.SerializeToString(), content


def lie_in(network, content):
    return [np.shares_memory(array, np.frombuffer(content, "u1")) for array in network.weights]


def test_weights_are_views_of_the_file_through_transposes_and_slices():
    content = layers().SerializeToString()
    assert lie_in(import_model(read_model(content), {}, "net"), content) == [True] * 3


def test_external_weights_are_views_too_and_give_the_same_results():
    content, weights = with_external_weights(layers())
    assert external_locations(memoryview(content)) == ["weights/all.bin"]
    external = import_model(read_model(content, {"weights/all.bin": memoryview(weights)}), {}, "net")
    assert lie_in(external, weights) == [True] * 3
    own, x = import_model(read_model(layers().SerializeToString()), {}, "net"), np.ones((1, 8, 3, 3), "f4")
    np.testing.assert_array_equal(*(tilewright.load(bundled(network))(x)["y"] for network in (own, external)))


def sparse_file(path, size):
    """It takes no room on the disk, and none in memory until it is read."""
    with path.open("w+b") as file:
        file.truncate(size)
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def test_a_model_at_the_limit_on_size_is_imported_without_a_copy(tmp_path):
    side, nodes = 22_000, " ".join(f"t{n} = Transpose(w{n})  a{n + 1} = MatMul(a{n}, t{n})" for n in range(8))
    model = written(f"net (float[1, {side}] a0) => (float[1, {side}] a8) {{ {nodes} }}")
    for n in range(8):
        tensor = model.graph.initializer.add(name=f"w{n}", dims=[side, side], data_type=TensorProto.FLOAT)
        refer(tensor, location="w", offset=n * 4 * side**2, length=4 * side**2)
    weights = sparse_file(tmp_path / "w", 8 * 4 * side**2)
    tracemalloc.start()
    network = import_model(read_model(model.SerializeToString(), {"w": weights}), {}, "net")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert network.weight_bytes == weights.nbytes > 15e9 and peak < 20e6


def test_files_past_the_limit_are_refused_before_they_are_parsed(tmp_path):
    with pytest.raises(ModelError, match="past the limit of 16,000,000,000"):
        read_model(b"not a model", {"w": sparse_file(tmp_path / "w", MODEL_BYTES)})


@pytest.mark.parametrize("location", ["../secret", "inner/../../secret", "/etc/hostname", "a\0b"])
def test_a_location_that_leaves_the_folder_is_refused(location):
    content, _ = with_external_weights(layers(), location)
    with pytest.raises(ModelError, match="not a file inside its folder"):
        external_locations(memoryview(content))
    with pytest.raises(ModelError, match="was not given"):
        import_model(read_model(content), {}, "net")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": 1, "length": 4096}, "lies outside its file"),
        ({"offset": -1}, "lies outside its file"),
        ({"length": "9" * 5000}, "lies outside its file"),
        ({"offset": "٣"}, "lies outside its file"),
        ({"length": 4092}, "has 4,092 bytes, and its shape needs 4,096"),
        ({"offset": 4096}, "has 0 bytes"),
    ],
)
def test_a_reference_that_does_not_fit_its_file_is_refused(entries, cause):
    model = written("net (float[1024] x) => (float[1024] y) { y = Add(x, w) }", w=(1024,))
    refer(model.graph.initializer[0], location="w", **entries)
    with pytest.raises(ModelError, match=cause):
        import_model(read_model(model.SerializeToString(), {"w": memoryview(bytes(4096))}), {}, "net")


def test_a_truncated_file_of_weights_is_refused():
    content, weights = with_external_weights(layers(), "w")
    with pytest.raises(ModelError, match="'wide' lies outside its file, 'w'"):
        import_model(read_model(content, {"w": memoryview(weights[:-1])}), {}, "net")


def test_a_model_that_is_cut_off_inside_its_graph_is_refused():
    model = layers()
    content = model.SerializeToString()
    start = content.index(model.graph.SerializeToString())
    for length in range(start, start + model.graph.ByteSize(), 97):
        with pytest.raises(ModelError, match="damaged"):
            read_model(content[:length])
