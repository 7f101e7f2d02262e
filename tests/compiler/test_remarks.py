import pytest

import compiler
from compiler.frontend import parse
from compiler.machine import AVX2
from tests.scheduling import definition, library, step

STENCIL = definition(
    "X: f32[1002, 1024]", "T[i:1002, j:1024] = exp(X[i, j]); Y[i:1000, j:1024] = T[i, j] * T[i + 2, j]"
)
QUICK = [step("vectorize", "Y", "j"), step("parallel", "Y", "i")]


def remarks(source, schedule, params=None, threads=2):
    found = compiler.generate(parse(source, params or {}), schedule, AVX2, threads).manifest.get("remarks", ())
    return {(each["stage"], each["kind"]): each["reason"] for each in found}


def test_a_stage_in_vectors_and_on_threads_has_none():
    assert remarks(STENCIL, QUICK) == {
        ("T", "scalar"): "its schedule has no vector loop",
        ("T", "serial"): "its schedule has no parallel loop",
    }
    assert remarks(STENCIL, [*QUICK, step("injective", "T")]) == {}
    assert set(remarks(STENCIL, [], threads=1)) == {("T", "scalar"), ("Y", "scalar")}


def test_recomputation_is_counted():
    assert "2 times" in remarks(STENCIL, [*QUICK, step("inline", "T")])["T", "recomputed"]
    tiles = [step("split", "Y", "i", factor=4), step("compute_at", "T", "i.o", host="Y")]
    assert "1.5 times" in remarks(STENCIL, tiles)["T", "recomputed"]


@pytest.mark.parametrize(
    ("source", "params", "remark", "reason"),
    [
        (definition("X: f64[99]", "Y[i:99] = X[i] ** X[i]"), {}, ("Y", "scalar"), "`**` on f64 has no vector form"),
        (definition("X: f32[9], I: i32[99]", "Y[i:99] = X[I[i]]"), {}, ("Y", "scalar"), "gathers from X"),
        (*library("histogram"), ("count", "scalar"), "its data says where each term belongs"),
        (*library("iir_filter", C=1), ("Y", "serial"), "each step needs all of the step before"),
    ],
)
def test_what_no_schedule_can_mend_is_named(source, params, remark, reason):
    assert reason in remarks(source, "injective", params)[remark]


def test_nothing_is_recomputed_for_an_empty_host():
    source = definition("X: f32[8]", "T[j:8] = exp(X[j]); Y[i:0] = sum[j:8](T[j])")
    assert remarks(source, [step("compute_at", "T", "j", host="Y")], threads=1).keys() <= {("T", "scalar")}
