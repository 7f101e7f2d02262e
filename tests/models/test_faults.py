"""Faults that whole models have had, each kind with its right values from PyTorch, ONNX Runtime or NumPy."""

import io
import subprocess
import zipfile

import numpy as np
import pytest
from onnx import helper

import tilewright
from compiler.codegen import feature_flags
from compiler.errors import ModelError
from compiler.frontend import parse, work
from compiler.network import Network
from compiler.onnx import read_model
from tests.compiler.onnx.building import bundled, by_onnx_runtime, imported, loaded, written
from tests.tools import require
from tilewright.bundle import Bundle
from tuner.model_check.reference import Reference
from tuner.targets.cpu.host import host_machine


def floats(*shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def checked(model, *inputs, **params):
    """Its first output, once it has passed the check of a whole model."""
    running, reference = loaded(model, **params), Reference(read_model(model.SerializeToString()), params)
    expected = reference.draw()
    assert reference.mismatch(expected, list(running(expected.inputs).values())) is None
    return next(iter(running(*inputs).values()))


def assert_as_onnx_runtime(model, tolerance=1e-4, **feeds):
    result, wanted = checked(model, feeds), by_onnx_runtime(model, feeds)[0]
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(result, wanted, tolerance, tolerance / 10)


def test_an_infinite_tap_of_a_transposed_convolution_spoils_only_what_it_reaches():
    model = written("net (float[1, 1, 3] x, float[1, 1, 2] w) => (float[1, 1, 4] y) { y = ConvTranspose(x, w) }")
    assert checked(model, ramp(1, 1, 3) + 1, np.float32([[[2, np.inf]]])).tolist() == [[[2, np.inf, np.inf, np.inf]]]


def test_ceil_mode_holds_without_padding_too():
    pool = 'MaxPool<auto_pad = "VALID", ceil_mode = 1, kernel_shape = [2], strides = [3]>'
    assert checked(
        written(f"net (float[1, 1, 7] x) => (float[1, 1, 3] y) {{ y = {pool}(x) }}"), ramp(1, 1, 7)
    ).tolist() == [[[1, 4, 6]]]


NEAREST = 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'


@pytest.mark.parametrize(("old", "new"), [(14, 18), (28, 34), (14, 2), (30, 9), (16001, 22050)])
def test_a_nearest_resize_takes_the_pixel_that_whole_numbers_give(old, new):
    model = written(f"net (float[1, {old}] x) => (float[1, {new}] y) {{ y = {NEAREST}(x, , , sizes) }}", sizes=[1, new])
    assert checked(model, ramp(1, old))[0].tolist() == [i * old // new for i in range(new)]


@pytest.mark.parametrize(("old", "scale", "pixels"), [(10, 0.7, [0, 1, 2, 4, 5, 7, 8]), (9, 1 / 3, [0, 3, 6])])
def test_a_scale_means_the_fraction_that_it_was_rounded_from(old, scale, pixels):
    model = written(f"net (float[1, {old}] x) => (float[a, b] y) {{ y = {NEAREST}(x, , s) }}", s=np.float32([1, scale]))
    assert checked(model, ramp(1, old))[0].tolist() == pixels


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<mode = MODE, scales = [1.0, 1.0, 1.5, 3.0]>(x)"),
        (9, "Upsample<mode = MODE>(x, up)"),
        (10, "Resize<mode = MODE>(x, up)"),
        (10, "Resize<mode = MODE>(x, mixed)"),
    ],
)
def test_an_old_resize_keeps_its_meaning(opset, node, mode):
    text = f"net (float[1, 2, 7, 5] x) => (float[a, b, c, d] y) {{ y = {node} }}".replace("MODE", f'"{mode}"')
    model = written(text, opset, up=np.float32([1, 1, 1.5, 3]), mixed=np.float32([1, 1, 0.6, 2.5]))
    assert_as_onnx_runtime(model, x=floats(1, 2, 7, 5))


WINDOWS = [
    "ConvTranspose<group = 4, strides = [2, 2], pads = [1, 1, 1, 1]>(IMAGE, w, b)",
    "ConvTranspose<strides = [2, 2], output_shape = [11, 13]>(IMAGE, w)",
    'Conv<auto_pad = "SAME_LOWER", group = 4>(IMAGE, w)',
    "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(IMAGE)",
    'MaxPool<kernel_shape = [2, 2], auto_pad = "SAME_LOWER">(IMAGE)',
    "AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1>(IMAGE)",
    "LpPool<kernel_shape = [2, 3], pads = [1, 0, 0, 1]>(IMAGE)",
]


@pytest.mark.parametrize("node", WINDOWS)
def test_a_window_is_right_and_accepted_whether_it_is_folded_or_run(node):
    nodes = f"run = {node.replace('IMAGE', 'x')}  folded = {node.replace('IMAGE', 'c')}  y = Add(run, folded)"
    model = written(
        f"net (float[1, 4, 5, 6] x) => (float[n, k, h, v] y) {{ {nodes} }}", w=(4, 1, 4, 4), b=(4,), c=(1, 4, 5, 6)
    )
    assert_as_onnx_runtime(model, x=floats(1, 4, 5, 6))


def test_a_spelled_out_half_layer_norm_survives_a_square_past_the_range_of_f16():
    model = written(
        """net (float16[4, 96] x) => (float16[4, 96] y) {
            mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Pow(centred, two)
            variance = ReduceMean<axes = [-1]>(square)  spread = Sqrt(variance)  y = Div(centred, spread)
        }""",
        two=np.float16(2),
    )
    x = floats(4, 96, dtype="f2")
    x[1, 17] = 400
    centred = x - x.mean(1, "f8", keepdims=True)
    np.testing.assert_allclose(checked(model, x), centred / centred.std(1, keepdims=True), 1e-3, 1e-4)


def test_a_cast_to_f16_still_rounds_and_f16_weights_stay_small():
    model = written(
        """net (float[2, 64] x) => (float[2, 64] y) {
            h = Cast<to = 10>(x)  small = Cast<to = 10>(w)  p = MatMul(h, small)  y = Cast<to = 1>(p)
        }""",
        w=np.eye(64, dtype="f4"),
    )
    assert imported(model).weight_bytes == 64 * 64 * 2
    np.testing.assert_array_equal(checked(model, floats(2, 64)), floats(2, 64, dtype="f2"))


def test_a_long_half_mean_is_accepted():
    model = written("net (float16[300000] x) => (float16[1] y) { a = Abs(x)  y = ReduceMean(a) }")
    assert checked(model, np.full(300_000, 0.7, "f2")) == np.float16(0.7)


def test_fully_masked_and_huge_logits_give_a_softmax():
    model = written(
        """net (float[3, 40] x, float[3, 40] mask) => (float[3, 40] y) {
            scaled = Mul(x, gain)  masked = Add(scaled, mask)  y = Softmax(masked)
        }""",
        gain=np.float32(3e10),
    )
    assert_as_onnx_runtime(model, x=floats(3, 40), mask=np.float32([[0], [-3e38], [-1e9]]).repeat(40, 1))


BRANCHING = """net (float[batch, 3] x) => (float[a, b] y) {
    shape = Shape(x)  rows = Gather(shape, zero)  alone = Equal(rows, one)  unread = RandomNormalLike(x)
    y = If(alone) <
        then_branch = first () => (float[a, b] t) <float two = {2}> { t = Mul(x, two) },
        else_branch = other () => (float[a, b] e) { e = Add(x, unread) }>
}"""


def test_an_if_on_shapes_is_decided_and_only_its_chosen_branch_counts():
    model = written(BRANCHING, zero=0, one=1)
    np.testing.assert_array_equal(loaded(model, batch=1)(ramp(1, 3))["y"], [[0, 2, 4]])
    with pytest.raises(ModelError, match="RandomNormalLike"):
        imported(model, batch=3)


def test_an_if_on_data_is_refused_with_the_reason():
    text = BRANCHING.replace("Gather(shape, zero)", "ReduceSum(x)").replace("RandomNormalLike", "Neg")
    with pytest.raises(ModelError, match=r"If .*: its condition depends on data"):
        imported(written(text, one=np.float32(1)), batch=3)


def scatter(indices, reduction="none"):
    node = f'ScatterND<reduction = "{reduction}">(x, at, new)'
    shape = list(np.shape(indices)[:-1])
    return written(f"net (float[4, 7] x, float{shape} new) => (float[4, 7] y) {{ y = {node} }}", 18, at=indices)


def test_assigning_to_a_slice_needs_no_table():
    model, x = scatter(np.stack(np.mgrid[:4, 1:6:2], -1)), floats(4, 7)
    assert not imported(model).weights
    result = checked(model, x, ramp(4, 3))
    x[:, 1:6:2] = ramp(4, 3)
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_irregular_and_repeated_targets_are_scattered_in_order(reduction):
    assert_as_onnx_runtime(scatter([[3, 1], [0, -1], [3, 1], [2, 2], [3, 1]], reduction), x=floats(4, 7), new=floats(5))


@pytest.mark.parametrize("node", ["Gather(x, at)", "GatherND(x, at)", "ScatterND(x, at, x)"])
def test_a_constant_index_outside_its_axis_is_refused(node):
    with pytest.raises(ModelError, match="index 2 is outside an axis of 2"):
        imported(written(f"net (float[2] x) => (float[2] y) {{ y = {node} }}", at=[[0], [2]]))


@pytest.mark.parametrize(("axis", "flags"), [(1, ""), (0, ""), (1, "<exclusive = 1, reverse = 1>")])
def test_a_running_sum_takes_work_in_proportion_to_its_length(axis, flags):
    model = written(f"net (float[3, 16000] x) => (float[3, 16000] y) {{ y = CumSum{flags}(x, axis) }}", axis=axis)
    assert sum(work(parse(text, {})).flops for text in imported(model).definitions.values()) < 10 * 48_000
    assert_as_onnx_runtime(model, x=np.abs(floats(3, 16000)))


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max"])
def test_a_thousand_operands_are_taken(op):
    model = written(f"net (float[3] x, float[3] z) => (float[3] y) {{ y = {op}({', '.join('xz' * 500)}) }}")
    assert_as_onnx_runtime(model, x=ramp(3), z=floats(3))


@pytest.mark.parametrize(
    "step",
    [
        "b{n} = Neg(a{n})  a{next} = Add(b{n}, a0)",
        "b{n} = Transpose(a{n})  a{next} = Reshape(b{n}, shape)",
        "b{n} = Pad(a{n}, grow)  a{next} = Pad(b{n}, crop)",
    ],
)
def test_a_long_chain_is_taken(step):
    nodes = " ".join(step.format(n=n, next=n + 1) for n in range(300))
    weights = {"shape": [4, 6], "grow": [0, 1, 0, 0], "crop": [0, 0, 0, -1]}
    assert_as_onnx_runtime(
        written(f"net (float[4, 6] a0) => (float[4, 6] a300) {{ {nodes} }}", **weights), a0=ramp(4, 6)
    )


COLUMNS = """net (int64[2, 3] row) => (float[2, 4] y) {
    first = Gather<axis = 1>(row, zero)  a = Gather(small, first)
    narrow = Cast<to = 6>(row)  rest = Slice(narrow, one, two, one)  second = Reshape(rest, two)
    b = Gather(large, second)  y = Add(a, b)
}"""


@pytest.fixture(scope="module")
def columns():
    """Two columns of its input index tables of 5 and 50 rows, and the third indexes nothing."""
    return bundled(imported(written(COLUMNS, zero=0, one=[1], two=[2], small=(5, 4), large=(50, 4))))


INSIDE = [[4, 49, 10**12], [-5, -50, -99]]
OUTSIDE = {(1, 0): 5, (0, 0): -6, (0, 1): 50, (1, 1): 2**32}


def with_one(at, value):
    rows = np.array(INSIDE)
    rows[at] = value
    return rows


def test_an_index_from_an_input_must_lie_in_its_table(columns):
    model = tilewright.load(columns)
    assert np.isfinite(model(np.array(INSIDE))["y"]).all()
    for (row, column), value in OUTSIDE.items():
        with pytest.raises(ValueError, match=rf"row\[{row}, {column}\] is {value}, .* of {[5, 50][column]} rows"):
            model(row=with_one((row, column), value))
    assert Network.of(Bundle.read(columns).manifest.fields).index_limits == ([[5, 50, 0]],)


def test_a_c_program_can_check_its_indices(columns, tmp_path):
    zipfile.ZipFile(io.BytesIO(columns)).extractall(tmp_path)
    check = f"{tilewright.load(columns).manifest['symbol']}_check((void *[]){{row}})"
    program = f"int main(void) {{ int64_t row[6]; return fread(row, sizeof row, 1, stdin) ? {check} : 9; }}"
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "kernel.h"\n{program}')
    sources = ["main.c", "kernel.c", *tmp_path.glob("kernels/*.c")]
    subprocess.run(
        [require("gcc"), "-Wall", "-Werror", *feature_flags(host_machine()), *sources], cwd=tmp_path, check=True
    )
    inputs = [np.array(INSIDE), *(with_one(*fault) for fault in OUTSIDE.items())]
    assert [subprocess.run(tmp_path / "a.out", input=x.tobytes()).returncode for x in inputs] == [0, 1, 1, 1, 1]


def test_each_coordinate_of_a_gather_has_its_own_limit():
    model = written("net (int64[9, 2] at, float[3, 8] x) => (float[9] y) { y = GatherND(x, at) }")
    assert imported(model).index_limits == ([[3, 8]], None)


def test_a_model_that_onnx_runtime_cannot_run_whole_is_still_checked():
    model = written("net (bfloat16[2, 3] x) => (bfloat16[2, 3] y) { a = Mul(x, x)  y = Softmax(a) }", 24)
    x = floats(2, 3).astype(helper.tensor_dtype_to_np_dtype(16))
    powers = np.exp(np.square(x.astype("f8")))
    np.testing.assert_allclose(checked(model, x).astype("f8"), powers / powers.sum(1, keepdims=True), 2**-8)
