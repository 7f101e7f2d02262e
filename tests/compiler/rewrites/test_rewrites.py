import numpy as np
import pytest

from compiler.errors import ScheduleError
from compiler.frontend import parse, work
from compiler.ir.expr import Index, Select, accesses, walk
from compiler.library import operators
from compiler.rewrites import REWRITES
from tests.compiler.frontend.helpers import definition
from tests.compiler.rewrites.accuracy import errors
from tuner.reference import evaluate

LIBRARY = operators()


def library(name, **params):
    return parse(LIBRARY[name].source, LIBRARY[name].defaults | {"C": 3, "K": 2} | params)


def written(inputs, *statements):
    return parse(definition(inputs, *statements), {})


def assert_same_meaning(rewrite, program, stage):
    rewritten = REWRITES[rewrite].apply(program, stage)
    assert all(name.startswith(f"{stage}.") for name in rewritten.tensors.keys() - program.tensors.keys())
    assert rewritten.tensors[stage] == program.tensors[stage]
    rng = np.random.default_rng(0)
    arrays = [(rng.standard_normal(t.shape) * 3).astype(t.dtype.numpy_name) for t in program.inputs]
    for result, expected in zip(evaluate(rewritten, arrays), evaluate(program, arrays), strict=True):
        assert np.abs(expected).max() > 0
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    return rewritten


IMAGE = "X: f32[7, 6, 3], F: f32[3, 3, 3, 2]"
CONV = "Y[h:5, w:4, k:2] = sum[r:3, s:3, c:3]({})"
CONVOLUTIONS = {
    "ragged tiles": (library("conv2d_bias_relu", N=2, H=7, W=5), "Z"),
    "unpadded": (library("conv2d", H=10, W=6, P=0), "Y"),
    "one pixel": (library("conv2d", H=1, W=1, C=1, K=1), "Y"),
    "widely padded": (library("conv2d", H=3, W=4, P=3), "Y"),
    "channels first": (library("conv2d_nchw", H=6, W=9), "Y"),
    "grouped": (library("conv2d_grouped", H=5, W=6, G=2), "Z"),
    "3-d": (library("conv3d", D=3, H=5, W=4), "Y"),
    "flipped": (written(IMAGE, CONV.format("F[r, s, c, k] * X[h + 2 - r, w + s, c]")), "Y"),
    "padded by hand": (written(IMAGE, CONV.format("(X[h + r - 1, w + s, c] if h + r else 0) * F[r, s, c, k]")), "Y"),
    "halves": (
        written(IMAGE.replace("f32", "f16"), CONV.format("pad(X[h + r - 1, w + s, c], 0) * F[r, s, c, k]")),
        "Y",
    ),
    "taken names, inside a condition": (
        written(
            IMAGE, "Y[i:7, j:4, th:2] = 1 + sum[a:3, b:3, c:3](X[i + a, j + b, c] * F[a, b, c, th]) if i < 5 else 2"
        ),
        "Y",
    ),
}


@pytest.mark.parametrize("rewrite", ["winograd2", "winograd4"])
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_winograd_keeps_the_meaning(rewrite, case):
    assert_same_meaning(rewrite, *CONVOLUTIONS[case])


@pytest.mark.parametrize(("rule", "bound"), [("winograd2", 4e-7), ("winograd4", 1e-6)])
def test_winograd_error_when_compiled(rule, bound):
    largest, typical = errors(rule, size=14, channels=32)
    assert typical < bound and largest < 10 * bound


def test_winograd_stages():
    original = library("conv2d_bias_relu", H=56, W=56, C=64, K=64)
    program = REWRITES["winograd4"].apply(original, "Z")
    assert {stage.tensor.name: " ".join(axis.name for axis in stage.axes) for stage in program.stages} == {
        "Z.rows": "n th tw a s c",
        "Z.input": "n th tw a b c",
        "Z.taps": "a s c k",
        "Z.weights": "a b c k",
        "Z.product": "n th tw a b k",
        "Z.columns": "n th tw i b k",
        "Z.tiles": "n th tw i j k",
        "Z": "n h w k",
        "Y": "n h w k",
    }
    assert work(program).flops < work(original).flops / 3


def test_two_convolutions_in_one_stage():
    program = written(IMAGE, CONV.format("X[h + r, w + s, c] * F[r, s, c, k]) - sum[r:3, s:3, c:3](X[h + r, w + s, c] * F[s, r, c, k]"))  # fmt: skip  # noqa: E501
    twice = assert_same_meaning("winograd4", assert_same_meaning("winograd2", program, "Y"), "Y")
    assert len(twice.tensors) == 2 + 7 + 7 + 1
    assert not REWRITES["winograd2"].applies(twice, "Y")


@pytest.mark.parametrize(
    "program",
    [
        library("conv2d", T=2),
        library("conv2d", R=5),
        library("conv2d", C=0),
        library("conv2d_dilated"),
        parse(LIBRARY["conv2d_depthwise"].source, LIBRARY["conv2d_depthwise"].defaults),
        written(IMAGE.replace("f32", "i8"), CONV.format("X[h + r, w + s, c] * F[r, s, c, k]")),
        written(IMAGE, CONV.format("pad(X[h + r - 1, w + s, c], 1) * F[r, s, c, k]")),
        written(IMAGE, CONV.format("X[h + r, w + s, c] * F[r, s, c, k] * h")),
        written(IMAGE, CONV.format("X[h + r, w + s, r] * F[r, s, c, k]")),
        written(IMAGE, CONV.format("X[h + r, w + s, c] * F[r, s, c, k] if r != s else 0")),
        written(IMAGE, CONV.format("X[h + r, w + s, c] * F[r, s, c, k + 1]") + " if k < 1 else 0"),
    ],
)
def test_winograd_leaves_other_sums_alone(program):
    assert not REWRITES["winograd2"].applies(program, "Y")


def test_a_misplaced_rewrite_names_the_stages_that_it_fits():
    with pytest.raises(ScheduleError, match="Y does not have the form that winograd2 needs; legal choices: Z"):
        REWRITES["winograd2"].apply(library("conv2d_bias_relu"), "Y")


@pytest.mark.parametrize(
    ("stride", "taps", "padding"), [(2, 4, 1), (2, 3, 1), (2, 2, 0), (2, 1, 0), (3, 5, 2), (3, 2, 0), (4, 8, 5)]
)
def test_phases_keep_the_meaning(stride, taps, padding):
    program = library("conv2d_transposed", N=2, H=4, W=5, T=stride, R=taps, S=taps + 1, P=padding)
    assert_same_meaning("phases", program, "Y")


LINE = "X: f32[6, 3], F: f32[4, 3, 2]"
SPREAD = "Y[h:13, k:2] = sum[r:4, c:3]({})"
READ, EXACT = "X[(h + 1 - r) // 2, c]", "(h + 1 - r) % 2 == 0"


@pytest.mark.parametrize(
    "term",
    [
        f"(pad({READ}, 0) if {EXACT} else 0) * F[r, c, k]",
        f"F[3 - r, c, k] * ({READ} if {EXACT} and 0 <= h + 1 - r < 12 else 0)",
        f"{READ} * F[r, c, k] if 0 <= (h + 1 - r) // 2 < 6 and {EXACT} else 0",
        f"({READ} * F[r, c, k] if 0 <= h + 1 - r <= 10 else 0) if not (h + 1 - r) % 2 else 0.0",
        f"0 if (h + 1 - r) % 2 or h + 1 < r or h - r > 9 else {READ} * F[r, c, k]",
        "pad(X[(h + r - 2) // 2, c], 0) * F[r, c, k] if (h + r) % 2 == 0 else 0",
        "pad(X[(h + 2 - 2 * r) // 3, c], 0) * F[r, c, k] if (h + 2 - 2 * r) % 3 == 0 else 0",
        f"pad(X[(h + 1 - r) // 2, k], 0) * F[r, 0, k] if {EXACT} else 0",
    ],
)
@pytest.mark.parametrize("dtype", ["f32", "i8"])
def test_phases_in_other_words(term, dtype):
    if "0.0" not in term or dtype == "f32":
        assert_same_meaning("phases", written(LINE.replace("f32", dtype), SPREAD.format(term)), "Y")


def test_phases_in_three_dimensions_with_channels_first():
    read = "pad(X[c, (d - q) // 2, (h + 1 - r) // 3, (w - s) // 2], 0)"
    term = f"{read} * F[c, k, q, r, s] if (d - q) % 2 == 0 and (h + 1 - r) % 3 == 0 and (w - s) % 2 == 0 else 0"
    stage = f"Y[k:2, d:6, h:8, w:7] = max(sum[c:2, q:2, r:4, s:3]({term}), 0)"
    assert_same_meaning("phases", written("X: f32[2, 3, 3, 3], F: f32[2, 2, 2, 4, 3]", stage), "Y")


def test_phases_are_plain_convolutions():
    original = library("conv2d_transposed")
    weights, phases, _ = (program := REWRITES["phases"].apply(original, "Y")).stages
    assert [axis.name for axis in weights.axes] == ["ph", "pw", "ro", "so", "c", "k"]
    assert [axis.name for axis in phases.axes] == ["n", "ph", "pw", "ho", "wo", "k"]
    assert accesses(phases.body)[0].indices[1] == Index.sum({"ho": 1, "ph": 1, "ro": -1})
    assert not any(isinstance(node, Select) for stage in program.stages for node in walk(stage.body))
    assert work(program).flops * 4 == work(original).flops


@pytest.mark.parametrize(
    "term",
    [
        f"pad({READ}, 0) * F[r, c, k]",
        f"pad({READ}, 1) * F[r, c, k] if {EXACT} else 0",
        f"pad({READ}, 0) * F[r, c, k] if {EXACT} else 1",
        f"pad({READ}, 0) * F[r, c, k] if (h + 1 - r) % 2 != 0 else 0",
        f"pad({READ}, 0) * F[r, c, k] if {EXACT} and h > 3 else 0",
        f"{READ} * F[r, c, k] if {EXACT} and 0 <= h + 1 - r < 10 else 0",
        f"pad({READ}, 0) * F[h % 4, c, k] if {EXACT} else 0",
        f"pad(X[h, c], 0) * F[r, c, k] if {EXACT} else 0",
    ],
)
def test_phases_leave_other_sums_alone(term):
    assert not REWRITES["phases"].applies(written(LINE, SPREAD.format(term)), "Y")
