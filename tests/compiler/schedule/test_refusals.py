"""An illegal step is named, with the reason and the legal choices."""

import pytest

import compiler
from compiler.errors import ScheduleError
from compiler.frontend import parse
from tests.scheduling import MATMUL, SOFTMAX, definition, step

PRODUCT = parse(MATMUL, {"M": 40, "K": 2000, "N": 40})
ROWS = parse(SOFTMAX, {"M": 8, "N": 32})
SORTED = parse(definition("X: f32[4, 9]", "A[i:4, j:9] = -X[i, j]; Y: f32[4, 9]; Y = extern.sort(A)"), {})
SCALED = parse(definition("X: f32[8, 8]", "W[i:8] = X[i, i] * 2; Y[i:8] = sum[k:8](X[i, k]) * W[i]"), {})


@pytest.mark.parametrize(
    ("program", "steps", "reason", "choices"),
    [
        (PRODUCT, [step("split", "D", "i", factor=4)], "there is no stage 'D'", ("C",)),
        (PRODUCT, [step("split", "C", "x", factor=4)], "has no loop 'x'", ("i", "j", "k")),
        (PRODUCT, [step("split", "C", "i", factor=0)], "at least 1", ()),
        (PRODUCT, [step("split", "C", "i", factor="4")], "must be a whole number", ()),
        (PRODUCT, [step("split", "C", "i")], "'factor' is missing", ()),
        (PRODUCT, [step("split", "C", "i", factor=2, names=["j", "x"])], "already has or had a loop named j", ()),
        (PRODUCT, [step("unroll", "C", "i", by=2)], "no field 'by'", ("stage", "loop")),
        (PRODUCT, [step("unroll", "C", "i"), step("split", "C", "i", factor=2)], "shape loops first", ("j", "k")),
        (PRODUCT, [step("fuse", "C", loops=["j", "i"])], "only adjacent loops", ()),
        (PRODUCT, [step("fuse", "C", loops=["j", "k"])], "only with other reduction loops", ()),
        (PRODUCT, [step("parallel", "C", "k")], "rfactor it first", ("i", "j")),
        (PRODUCT, [step("parallel", "C", "i"), step("parallel", "C", "j")], "only one parallel loop", ()),
        (PRODUCT, [step("cache_write", "C", "i"), step("parallel", "C", "j")], "inside the accumulators", ("i",)),
        (PRODUCT, [step("vectorize", "C", "j")], "not the innermost", ("k",)),
        (PRODUCT, [step("vectorize", "C", "k"), step("reorder", "C", loops=["k", "j"])], "not the innermost", ("j",)),
        (PRODUCT, [step("unroll", "C", "k")], "unrolled 2000 times", ()),
        (PRODUCT, [step("tensorize", "C", "k")], "8-bit or 16-bit integers", ()),
        (PRODUCT, [step("rfactor", "C", "i")], "not a reduction loop", ("k",)),
        (PRODUCT, [step("bind", "C", "k", to="block.x")], "blocks cannot cooperate", ()),
        (PRODUCT, [step("cache_read", "C", tensor="Z")], "does not read 'Z'", ("A", "B")),
        (PRODUCT, [step("cache_read", "C", tensor="A", dtype="f16")], "holds every f32", ("f32", "f64")),
        (PRODUCT, [step("cache_read", "C", tensor="A", layout="lambda i, k: (i + k,)")], "", ()),
        (PRODUCT, [step("cache_write", "C", scope="disk")], "no scope", ("register", "local", "shared")),
        (PRODUCT, [step("rewrite", "C", rule="winograd4")], "does not have the form", ()),
        (ROWS, [step("inline", "Y")], "computed whole", ("top", "E", "total")),
        (ROWS, [step("inline", "E"), step("inline", "top")], "both reduce", ()),
        (ROWS, [step("compute_at", "E", "i", host="Y")], "total reads it outside that loop", ()),
        (ROWS, [step("compute_at", "total", "i", host="top")], "does not come after", ("i of Y", "j of Y")),
        (SCALED, [step("compute_at", "W", "k", host="Y")], "reads it after its reduction", ("i of Y",)),
        (SORTED, [step("inline", "A")], "feeds an extern stage", ()),
        (SORTED, [step("split", "Y", "j", factor=2)], "extern stage, which has no loops", ("A",)),
    ],
)
def test_an_illegal_step_is_explained(program, steps, reason, choices):
    with pytest.raises(ScheduleError) as caught:
        compiler.resolve_schedule(program, steps)
    assert str(caught.value).startswith(f"step {len(steps)} ({steps[-1]['op']}): ")
    assert reason in caught.value.reason and caught.value.choices == choices


def test_an_unknown_step_or_default_lists_the_known_ones():
    with pytest.raises(ScheduleError, match=r"not 'tile'; legal choices: split, fuse, reorder"):
        compiler.resolve_schedule(PRODUCT, [{"op": "tile"}])
    with pytest.raises(ScheduleError, match="legal choices: naive, injective"):
        compiler.resolve_schedule(PRODUCT, "fastest")


def test_inlining_stops_before_a_formula_explodes():
    chain = "; ".join(f"S{n + 1}[i:9] = S{n}[i] * S{n}[8 - i]" for n in range(40))
    program = parse(definition("S0: f32[9]", chain, "S40"), {})
    with pytest.raises(ScheduleError, match="size limit"):
        compiler.resolve_schedule(program, [step("inline", f"S{n}") for n in range(1, 40)])
    assert 0 < sum(each["op"] == "injective" for each in compiler.resolve_schedule(program, "injective")) < 10
