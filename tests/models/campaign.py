"""Random models against ONNX Runtime and PyTorch: python -m tests.models.campaign --graphs 5000 --modules 300

Each is imported, built under random schedules and put through the product's check, which must not refuse it. It is then
run on ordinary and on extreme inputs, beside ONNX Runtime on the whole file. Where the two differ, PyTorch settles it
for a module. For a graph the check's oracle does, whose departures from ONNX Runtime test_oracle.py holds to PyTorch.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial

import numpy as np
from onnx import printer

import compiler
import tilewright
from compiler.errors import ModelError, ScheduleError
from compiler.onnx import read_model
from tests.compiler.onnx.building import bundled, by_onnx_runtime, imported
from tests.compiler.onnx.ranged import spread
from tests.models.rules import FIXED, RULES, random_graph
from tuner.model_check.oracle import OracleError
from tuner.model_check.reference import Reference
from tuner.reference import UncheckableError
from tuner.targets.cpu.host import host_machine
from tuner.targets.cpu.rules import CpuSpace

RIGHT = ("agrees", "settled by PyTorch", "settled by the oracle")
NO_VERDICT = ("not exported", "unsupported", "never finite")


def extreme(rng, array, limit=None):
    """Large values, ties, zeros, and now and then a mask's value, an infinity or a NaN."""
    if limit is FIXED:
        return array
    if limit is not None:
        return np.asarray(rng.choice([0, 1], array.shape) * (np.asarray(limit) - 1), array.dtype)
    if array.dtype.kind != "f":
        return np.zeros_like(array) if rng.random() < 0.3 else rng.permutation(array.reshape(-1)).reshape(array.shape)
    values = np.asarray(array * rng.choice([1e-3, 1, 30, 300]), "f8")
    values = np.rint(values) if rng.random() < 0.3 else values
    rare = rng.choice([0, -1e4, 400, -np.inf, np.inf, np.nan], p=[0.3, 0.2, 0.2, 0.1, 0.1, 0.1])
    return np.where(rng.random(array.shape) < 0.05, rare, values).astype(array.dtype)


def agree(results, expected):
    """Written apart from the product's comparison, so as not to share a fault with it."""
    for result, wanted in zip(results, expected, strict=True):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return False
        if wanted.dtype.kind != "f":
            if not np.array_equal(result, wanted):
                return False
            continue
        sizes, tolerance = np.abs(wanted[np.isfinite(wanted)], dtype="f8"), 1e-2 if wanted.itemsize == 2 else 2e-4
        floor = tolerance * np.quantile(sizes, 0.75) if sizes.size else 0
        if not np.allclose(result.astype("f8"), wanted.astype("f8"), tolerance, floor, equal_nan=True):
            return False
    return True


def _random_schedule(rng, program):
    space = CpuSpace(program, host_machine(), 2, False)
    with suppress(ScheduleError):
        steps = space.schedule(space.design({}, rng if rng.random() < 0.7 else None))
        compiler.generate(program, steps, host_machine(), 2)  # as in a search, lowering may refuse it
        return steps
    return "injective"


def verdict(rng, model, params, examples, by_torch=None):
    """A word from `RIGHT` or `NO_VERDICT`, or else the fault."""
    running = tilewright.load(bundled(imported(model, **params), schedule_of=partial(_random_schedule, rng)))
    reference, word = Reference(read_model(model.SerializeToString()), params), "agrees"
    try:
        expected = reference.draw()
        if fault := reference.mismatch(expected, list(running(expected.inputs).values())):
            return f"FALSE REFUSAL OR WRONG: {fault}"
    except UncheckableError as error:
        is_defined = "operand that is not finite" not in str(error)
        if is_defined and all(np.isfinite(y).any() or not y.size for y in by_onnx_runtime(model, examples[0])):
            return f"FALSE REFUSAL: {error}"
        word = "never finite"
    for feeds in examples:
        results = list(running(feeds).values())
        if agree(results, by_onnx_runtime(model, feeds)):
            continue
        if by_torch and agree(results, by_torch(feeds)):
            word = "settled by PyTorch"
            continue
        with suppress(OracleError):
            if fault := reference.mismatch(reference.expect(feeds), results):
                return f"WRONG on {'ordinary' if feeds is examples[0] else 'extreme'} inputs: {fault}"
        word = "settled by the oracle"
    return word


def graph_verdict(seed):
    rng = random.Random(seed)
    graph = random_graph(rng, first=list(RULES)[seed % len(RULES)])
    model, ordinary = graph.finished(), graph.feeds()
    hard = {name: extreme(graph.numbers, array, graph.limits.get(name)) for name, array in ordinary.items()}
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    if any(
        each.s == b"cubic" or (each.name == "antialias" and each.i) for each in attributes
    ):  # whether a pixel with no weight is read is left open
        hard = {name: np.asarray(np.nan_to_num(x, True, 0, 400, -400)) for name, x in hard.items()}
    if any(node.op_type in ("Attention", "Einsum") for node in model.graph.node):  # the order decides inf against NaN
        hard = {name: np.asarray(np.nan_to_num(x, True, np.nan, 400, -400)) for name, x in hard.items()}
    return _explained(model, lambda: verdict(rng, model, graph.params, [ordinary, hard]))


def ranged_verdict(seed):
    """Every input axis of one or two lengths becomes a range. A graph whose constants fix such a length is refused."""
    rng = random.Random(f"ranged {seed}")
    graph = random_graph(rng, first=list(RULES)[seed % len(RULES)])
    model, feeds = graph.finished(), graph.feeds()
    lengths = sorted({length for array in feeds.values() for length in array.shape if length > 1})
    chosen = rng.sample(lengths, min(len(lengths), rng.choice([1, 1, 2])))
    ends = {f"n{n}": {"min": rng.randint(1, n), "max": n + rng.choice([1, 4, 20])} for n in chosen}
    for value in model.graph.input:
        for axis, length in zip(value.type.tensor_type.shape.dim, np.shape(feeds.get(value.name)), strict=False):
            setattr(axis, *(("dim_param", f"n{length}") if length in chosen else ("dim_value", length)))
    for axis in (axis for value in model.graph.output for axis in value.type.tensor_type.shape.dim):
        axis.Clear()

    def find():
        try:
            network = imported(model, **ends)
        except ModelError as error:
            if isinstance(error.__cause__, TypeError | AttributeError | AssertionError | RecursionError):  # ours
                raise
            return "unsupported"
        running, word = tilewright.load(bundled(network, schedule_of=partial(_random_schedule, rng))), "never finite"
        for sizes in spread(network.sizes, 2):
            reference = Reference(read_model(model.SerializeToString()), sizes)
            with suppress(UncheckableError):  # ONNX Runtime may refuse these sizes
                expected = reference.draw()
                if fault := reference.mismatch(expected, list(running(expected.inputs).values())):
                    return f"WRONG at {sizes}: {fault}"
                word = "agrees"
        return word

    return _explained(model, find) if ends else "unsupported"


def module_verdict(seed):
    import torch

    from tests.models.modules import exported, random_module

    torch.set_num_threads(1)
    rng = random.Random(seed)
    module, example, rows = random_module(rng)
    opset, symbolic = (None, False) if seed % 4 == 0 else (rng.choice([11, 13, 14, 17, 18, 20]), rng.random() < 0.5)
    try:
        model = exported(module, example, opset, symbolic)
        by_onnx_runtime(model, ordinary := {"x": example.numpy()})
    except Exception:
        return "not exported"

    def by_torch(feeds):
        return [module(torch.from_numpy(feeds["x"])).detach().numpy()]

    examples = [ordinary, {"x": extreme(np.random.default_rng(seed), ordinary["x"], rows)}]
    params = {"batch": len(example)} if symbolic else {}
    return _explained(model, lambda: verdict(rng, model, params, examples, by_torch), may_be_unsupported=True)


def _explained(model, find, may_be_unsupported=False):
    try:
        with np.errstate(all="ignore"):
            word = find()
    except ModelError as error:
        word = "unsupported" if may_be_unsupported and error.unsupported else f"FALSE REFUSAL: {error}"
    except Exception:
        word = f"CRASH: {traceback.format_exc(-3)}"
    if word in RIGHT + NO_VERDICT:
        return word
    lines = [line[:240] for line in printer.to_text(model).splitlines()[2:]]
    return "\n".join([word, *lines[:60]])


def _start_worker():
    faulthandler.enable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # PyTorch prints each graph that it cannot export


def verdicts(find, seeds):
    """In a process of their own, which is replaced if a model ends it."""
    pending = list(seeds)[::-1]
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_worker) as pool:
            try:
                while pending:
                    seed = pending.pop()
                    yield seed, pool.submit(find, seed).result()
            except BrokenProcessPool:
                yield seed, "CRASH: the process died"


def tally(kind, find, seeds):
    words = Counter()
    for seed, word in verdicts(find, seeds):
        words[word if word in RIGHT + NO_VERDICT else "faults"] += 1
        if word not in RIGHT + NO_VERDICT:
            print(f"--- {kind} {seed}: {word}", flush=True)
    return words


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=0)
    parser.add_argument("--ranged", type=int, default=0, help="graphs whose dimensions vary")
    parser.add_argument("--modules", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the first seed; each model has its own")
    parser.add_argument("--processes", type=int, default=tilewright.available_cores())
    options, faults = parser.parse_args(), 0
    for kind, count, find in (
        ("graph", options.graphs, graph_verdict),
        ("ranged graph", options.ranged, ranged_verdict),
        ("module", options.modules, module_verdict),
    ):
        seeds = np.array_split(range(options.first, options.first + count), options.processes)
        with ThreadPoolExecutor(options.processes) as threads:
            words = sum(threads.map(partial(tally, kind, find), map(np.ndarray.tolist, seeds)), Counter())
        print(f"{count} {kind}s:", ", ".join(f"{n} {word}" for word, n in words.most_common()), flush=True)
        faults += words["faults"]
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
