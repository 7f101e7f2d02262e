"""Seeded random programs under random schedules. For a long run, see tests/strategies/campaign.py."""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from compiler import generate
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.ir.expr import Reduce, walk
from compiler.ir.program import Compute
from compiler.ir.sizes import varies
from compiler.machine import AVX2
from compiler.schedule import STEPS
from tests.strategies import harness as harness_module
from tests.strategies.definitions import random_definition
from tests.strategies.harness import BenchHarness, Harness, Pair, random_pairs
from tests.strategies.schedules import malformed_step, random_schedule
from tests.tools import require
from tuner.targets.table import open_bench

BATCHES = 6 if os.environ.get("CI") else 2  # for each build; a batch is 8 pairs


def seeded(examples):
    # The harness shrinks a failure itself, by dropping steps.
    rules = settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: rules(given(rng=st.randoms(use_true_random=True))(test))


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    require("gcc")
    return Harness(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="module")
def simulator():
    require("qemu-hexagon")
    with open_bench("hexagon-sim") as bench:
        yield BenchHarness(bench)


def assert_no_fault(harness, pairs):
    for pair, fault in zip(pairs, harness.faults(pairs), strict=True):
        if fault:
            pytest.fail("".join(map(str, harness.shrunk(pair, fault))))


@pytest.mark.parametrize(("build", "machine"), [("gcc -O0", 0), ("gcc -O0", -1), ("asan", -1), ("clang -O2", -1)])
@seeded(BATCHES)
def test_compiled_results_match_the_reference(harness, build, machine, rng):
    rng.seed(f"{rng.random()} {build} {machine}")
    pairs = [pair for _ in range(4) for pair in random_pairs(rng, 2)]
    pairs = [replace(pair, build=build, machine=harness_module.RUNNABLE[machine]) for pair in pairs]
    assert_no_fault(harness, pairs)


@pytest.mark.parametrize(("build", "machine"), [("gcc -O0", 0), ("asan", -1)])
@seeded(BATCHES // 2)
def test_so_do_those_whose_sizes_vary(harness, build, machine, rng):
    rng.seed(f"{rng.random()} {build} {machine}")
    pairs = [pair for _ in range(4) for pair in random_pairs(rng, 2, ranged=True)]
    assert_no_fault(harness, [replace(pair, build=build, machine=harness_module.RUNNABLE[machine]) for pair in pairs])


@seeded(BATCHES)
def test_so_do_those_for_hexagon(simulator, rng):
    assert_no_fault(simulator, [pair for n in range(4) for pair in random_pairs(rng, 2, integers=n > 0)])


@pytest.mark.parametrize(
    ("build", "bound", "message"),
    [("gcc -O0", 36, "wrong: Y[36]"), ("gcc -O0", 38, "past the end"), ("asan", 38, "overflow")],
)
def test_the_harness_catches_and_shrinks_a_planted_fault(harness, monkeypatch, build, bound, message):
    def miscompile(*arguments):
        code = generate(*arguments)
        return replace(code, source=code.source.replace("< 37", f"< {bound}"))

    monkeypatch.setattr(harness_module, "generate", miscompile)
    steps = [{"op": "partition", "stage": "Y", "loop": "i"}]
    pair = Pair("def op(X: f32[37]):\n    Y[i:37] = -X[i]\n    return Y", {}, steps, build=build)
    smallest, fault = harness.shrunk(pair, *harness.faults([pair]))
    assert message in fault and smallest.schedule == []


def test_the_harness_finds_the_size_at_which_a_planted_fault_shows(harness, monkeypatch):
    """The kernel is built for the largest size, so a smaller one makes it read past the end of its input."""
    source, params = "def op(X: f32[N]):\n    Y[()] = sum[i:N](X[i])\n    return Y", {"N": {"min": 1, "max": 9}}

    def miscompile(program, *arguments):
        ranged, fixed = generate(program, *arguments), generate(parse(source, {"N": 9}), *arguments)
        return replace(ranged, source=fixed.source.replace(fixed.symbol, ranged.symbol))

    pair = Pair(source, params, [], sizes=[{"N": 9}, {"N": 8}, {"N": 1}])
    assert harness.faults([pair]) == [None]
    monkeypatch.setattr(harness_module, "generate", miscompile)
    assert harness.faults([replace(pair, sizes=[{"N": 9}])]) == [None]
    pair = replace(pair, sizes=pair.sizes[1:])
    smallest, fault = harness.shrunk(pair, *harness.faults([pair]))
    assert "past the end" in fault and smallest.sizes == [{"N": 8}]


def test_ranges_fall_on_every_kind_of_axis():
    rng, seen = random.Random(0), set()
    for _ in range(40):
        program = parse(*random_definition(rng, ranged=True))
        stages = [stage for stage in program.stages if isinstance(stage, Compute)]
        shapes = [stage.tensor.shape for stage in stages if len(stage.tensor.shape) > 1]
        nodes = [node for stage in stages for node in walk(stage.body)]
        kinds = {
            "outer": any(varies(shape[0]) for shape in shapes),
            "inner": any(varies(shape[-1]) for shape in shapes),
            "reduced": any(varies(axis.extent) for node in nodes if isinstance(node, Reduce) for axis in node.axes),
            "derived": any(varies(extent) and not repr(extent).isidentifier() for shape in shapes for extent in shape),
            "several": len(program.sizes) > 2,
            "empty": any(size.low == 0 for size in program.sizes),
        }
        seen |= {kind for kind, occurs in kinds.items() if occurs}
    assert seen == kinds.keys()


def test_every_step_and_deep_combinations_occur():
    rng, counts, deepest = random.Random(0), Counter(), 0
    deep = {"split", "compute_at", "cache_read", "cache_write", "vectorize", "unroll", "partition", "parallel"}
    for _ in range(400):
        ops = {step["op"] for step in random_schedule(rng, parse(*random_definition(rng)))}
        counts.update(ops)
        deepest += deep <= ops
        if set(counts) == set(STEPS) and deepest >= 5:
            return
    pytest.fail(f"never made: {set(STEPS) - set(counts)}; {deepest} deep schedules")


@seeded(10 * BATCHES)
def test_a_malformed_step_is_only_ever_a_schedule_error(rng):
    program = parse(*random_definition(rng))
    steps = random_schedule(rng, program)[: rng.randrange(6)]
    for _ in range(12):
        with suppress(ScheduleError):
            generate(program, [*steps, malformed_step(rng, program, steps)], AVX2, 2)
