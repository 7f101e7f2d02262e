"""Models whose outputs feed their next call."""

import numpy as np
import pytest

import tilewright
from compiler.errors import ModelError
from compiler.model_options import ModelOptions
from compiler.network import Network
from compiler.onnx import import_model, read_model
from tests.compiler.onnx.building import bundled, by_onnx_runtime, written
from tests.compiler.onnx.ranged import as_params, by_the_rules

STATE = {"present.*": "past.*"}
RANGES = {"batch": (1, 2), "new": (1, 4), "old": (0, 9)}


def decoder():
    """Attention over a cache, with a mask that has a dimension of its own, and a running total."""
    return written(
        """net (float[batch, new, 8] x, float[batch, total] mask, float[batch, 2, old, 4] "past.k",
                float[batch, 2, old, 4] "past.v", float[batch, 8] "past.sum")
            => (float[batch, 2, new, 4] y, float[batch, 2, total, 4] "present.k", float[batch, 2, total, 4] "present.v",
                float[batch, 8] "present.sum") {
            k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k2 = Transpose<perm = [0, 2, 1, 3]>(k1)  k = Tanh(k2)
            v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
            "present.k" = Concat<axis = 2>("past.k", k)  "present.v" = Concat<axis = 2>("past.v", v)
            keys = Transpose<perm = [0, 1, 3, 2]>("present.k")  s0 = MatMul(k, keys)
            bias = Unsqueeze(mask, middle)  s = Add(s0, bias)  p = Softmax(s)  y = MatMul(p, "present.v")
            summed = ReduceSum<keepdims = 0>(x, one)  "present.sum" = Add("past.sum", summed)
        }""",
        wk=(8, 8),
        wv=(8, 8),
        heads=[0, 0, 2, 4],
        middle=[1, 2],
        one=[1],
    )


def with_state(model, state=STATE, ranges=RANGES):
    return import_model(read_model(model.SerializeToString()), as_params(ranges), "net", ModelOptions(state))


@pytest.fixture(scope="module")
def running():
    return tilewright.load(bundled(with_state(decoder()), schedule_of=by_the_rules))


def steps(batch, lengths):
    """Each call's inputs, state and outputs, by ONNX Runtime."""
    rng, model, total = np.random.default_rng(0), decoder(), 0
    state = {f"past.{name}": np.zeros((batch, 2, 0, 4), "f4") for name in "kv"} | {
        "past.sum": np.zeros((batch, 8), "f4")
    }
    for length in lengths:
        total += length
        feeds = {"x": rng.standard_normal((batch, length, 8), "f4"), "mask": rng.standard_normal((batch, total), "f4")}
        y, *present = by_onnx_runtime(model, feeds | state)
        yield feeds, state, y, (state := dict(zip(state, present, strict=True)))


def test_a_stream_keeps_the_state_and_starts_again(running):
    stream, other = running.stream(), running.stream()
    assert (stream.input_names, stream.output_names) == (["x", "mask"], ["y"])
    for batch, lengths in (2, [4, 1, 1, 3, 2]), (1, [1, 2]):
        for feeds, _, y, after in steps(batch, lengths):
            np.testing.assert_allclose(stream(**feeds)["y"], y, atol=1e-5)
            other.reset(), other(np.ones((1, 1, 8), "f4"), np.ones((1, 1), "f4"))
            for name, kept in stream.state().items():
                np.testing.assert_allclose(kept, after[name], atol=1e-5)
        stream.reset()


def test_a_plain_call_still_takes_and_gives_the_whole_state(running):
    for feeds, before, y, after in steps(2, [3, 1, 2]):
        for result, expected in zip(running(feeds | before).values(), [y, *after.values()], strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-5)


def test_no_kernel_writes_what_the_cache_holds_already(running):
    network = with_state(decoder())
    assert [link.in_place for link in network.state] == [True, True, False]
    written_to = [place for call in network.calls for place in call.addresses[-call.outputs :]]
    assert [bool(place.skip) for place in written_to if place[:2] in (("argument", 6), ("argument", 7))] == [True, True]
    restored = Network.of(running.manifest)
    assert (restored.state, restored.inputs) == (network.state, network.inputs)
    assert [call.addresses for call in restored.calls] == [call.addresses for call in network.calls]


def test_a_refused_call_leaves_the_state_as_it_was(running):
    stream, calls = running.stream(), list(steps(1, [4, 4, 2]))
    for feeds, _, y, _ in calls:
        with pytest.raises(ValueError, match="mask"):
            stream(feeds["x"], feeds["mask"][:, 1:])
        with pytest.raises(TypeError, match="keeps the model's other inputs"):
            stream(**feeds, **{"past.k": None})
        np.testing.assert_allclose(stream(feeds)["y"], y, atol=1e-5)
    with pytest.raises(ValueError, match="the stream's state makes old 10, which is outside its range"):
        stream(np.ones((1, 1, 8), "f4"), np.ones((1, 11), "f4"))


@pytest.mark.parametrize(
    ("state", "ranges", "cause"),
    [
        ({"future.*": "past.*"}, RANGES, r"no output is called 'future\.\*'"),
        ({"present.*": "old.*"}, RANGES, r"no input is called 'old\.k'"),
        ({"present.*": "past.k"}, RANGES, "must both have one"),
        (STATE | {"y": "past.k"}, RANGES, "more than one pair"),
        (STATE | {"y": "x"}, RANGES | {"total": (1, 13)}, "give it no size of its own|cannot feed|differ"),
        (STATE, RANGES | {"old": (1, 9)}, "a range that starts at 0"),
        (STATE, RANGES | {"total": (1, 13)}, r"total is the length of the state, old \+ new"),
    ],
)
def test_state_that_cannot_be_kept_is_refused(state, ranges, cause):
    with pytest.raises(ModelError, match=cause):
        with_state(decoder(), state, ranges)


def test_layers_that_read_a_stacked_tensor_share_their_kernel():
    layers = " ".join(f"p{n} = Gather(stack, n{n})  m{n} = MatMul(h{n}, p{n})  h{n + 1} = Relu(m{n})" for n in range(4))
    model = written(
        f"net (float[3, 8] h0, float[4, 8, 8] stack) => (float[3, 8] h4) {{ {layers} }}",
        **{f"n{n}": n for n in range(4)},
    )
    network, rng = with_state(model, {}, {}), np.random.default_rng(0)
    assert (len(network.definitions), len(network.calls)) == (1, 4)
    feeds = {"h0": rng.standard_normal((3, 8), "f4"), "stack": rng.standard_normal((4, 8, 8), "f4")}
    running = tilewright.load(bundled(network))
    np.testing.assert_allclose(running(feeds)["h4"], by_onnx_runtime(model, feeds)[0], rtol=1e-4, atol=1e-4)
    with pytest.raises(TypeError, match="has no state"):
        running.stream()
