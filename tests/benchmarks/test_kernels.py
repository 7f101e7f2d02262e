"""The benchmark's plumbing. Nothing here depends on how long anything takes."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

import compiler
from benchmarks.case import Case
from benchmarks.kernels import report
from benchmarks.rows import ROWS, STARRED, random_rows, select
from benchmarks.turns import BUNDLE, Contender, Timing, take_turns
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine

SMALL = {"M": 6, "N": 10, "K": 16, "H": 9, "W": 9, "C": 16, "B": 2, "L": 5, "D": 8}


def small(row):
    sizes = SMALL | ({"N": 1} if "H" in row.params else {})
    return replace(row, params={name: sizes.get(name, value) for name, value in row.params.items()})


def bundle_of(row):
    code = compiler.generate(row.program, "naive", host_machine(), 1)
    return build_bundle(code, [], KernelTask(row.source, row.params), host_machine())


@pytest.mark.parametrize("peer", ["numpy", "torch", "onnxruntime"])
def test_each_peer_has_a_right_way_for_each_row(peer):
    pytest.importorskip(peer)
    for row in {row.operator: small(row) for row in ROWS}.values():
        if peer != "numpy" or not row.operator.startswith(("conv", "bias_gelu")):
            case = row.case()
            ways = import_module(f"benchmarks.kernels.peers.{peer}").ways(case, 1)
            assert any(case.is_right(np.asarray(way.read(way.run()))) for way in ways), row.name
    if peer == "torch":
        assert import_module("torch").is_grad_enabled()


def test_a_nearly_right_answer_is_wrong():
    case = small(select(["gelu"])[0]).case()
    a = case.inputs[0] + case.inputs[1]
    assert case.is_right(case.expected * np.float32(1 + 1e-6))
    assert not case.is_right(a / (1 + np.exp(-1.702 * a)))
    assert not case.is_right(case.expected * np.nan)
    assert not Case("", {}, [], np.array([10**6])).is_right(np.array([10**6 + 1]))


def test_only_a_right_contender_takes_turns():
    row = small(select(["layer-norm"])[0])
    other = replace(row, params=row.params | {"epsilon": 1.0})
    with Contender(BUNDLE, 1) as ours, Contender("benchmarks.kernels.peers.numpy", 1) as peer:
        assert ours.enter(row.case(), bundle_of(other)) is None
        assert ours.faults == {"bound": "wrong answer"}
        assert (ours.enter(row.case(), bundle_of(row)), peer.enter(row.case())) == ("bound", "ufuncs")
        timings = take_turns({"ours": ours, "peer": peer}, rounds=5, seconds=0.002)
    assert {name: len(timing.rounds) for name, timing in timings.items()} == {"ours": 5, "peer": 5}
    assert Timing.of([1, 2, 4, 5, 100]) == Timing(4, 0.75, [1, 2, 4, 5, 100])


def test_rows_are_valid_and_random_ones_repeat():
    assert (len(ROWS), len(STARRED)) == (18, 8)
    assert select(["softmax", "starred"])[0].name == "softmax"
    assert random_rows(20, 1) == random_rows(20, 1) != random_rows(20, 2)
    assert all(row.bytes for row in (*ROWS, *random_rows(20)))
    with pytest.raises(ValueError, match="no row is called nothing"):
        select(["nothing"])


def test_the_table_compares_with_the_fastest_right_library():
    def row(name, **seconds):
        return {
            "name": name,
            "title": name,
            "flops": 1e8,
            "limit": {"unit": "flops", "rate": 2e11},
            "timings": {who: {"seconds": value / 1e3, "spread": 0.1} for who, value in seconds.items()},
            "busy": not seconds,
            "faults": {"torch": {"packed": "wrong answer"}},
        }

    rows = [row("won", tilewright=1, numpy=9, torch=8), row("lost", tilewright=2, numpy=1), row("gap", numpy=1)]
    rows.append(row("loaded") | {"limit": None})
    versions = dict.fromkeys(["tilewright", "numpy", "torch"], "1")
    text = report.table({"rows": rows, "versions": versions, "cpu": "CPU", "threads": 1, "command": "run"})
    assert "| won | **1.00** (10%) | 9.00 (10%) | 8.00 (10%) | 8.00× | 50% of 200 GFLOP/s |" in text
    assert "| lost | 2.00 (10%) | **1.00** (10%) | wrong | 0.50× |" in text
    assert "| gap | failed |" in text
    assert "| loaded |  |  |  | the machine stayed busy |" in text
    assert "- won, PyTorch, packed: wrong answer" in text  # though another of its ways was timed
    assert "**2.00×** the fastest library, over 2 of 4 rows. Lowest: 0.50×" in text
