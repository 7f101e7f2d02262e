"""Writing schedules briefly, and checking what they compile to."""

import compiler
import tilewright
from compiler.frontend import parse
from compiler.library import operators
from compiler.rewrites import extra_roundings_of
from tuner.building.packaging import build_bundle
from tuner.records import Device, KernelTask
from tuner.reference import draw_samples, widened
from tuner.targets.cpu.host import host_machine


def definition(inputs, stages, outputs="Y"):
    return f"def op({inputs}):\n    " + "\n    ".join(stages.split("; ")) + f"\n    return {outputs}"


def library(name, **params):
    operator = operators()[name]
    return operator.source, operator.defaults | params


def step(op, stage, loop=None, **fields):
    return {"op": op, "stage": stage, **({"loop": loop} if loop else {}), **fields}


def imagined_device(machine, cores=2):
    return Device(machine.target, "imagined", "imagined", cores, machine, 1e11, 3e10)


def assert_matches_reference(program, schedule, run):
    for sample in draw_samples(program):
        if extra_roundings := extra_roundings_of(schedule):
            sample = widened(program, sample, extra_roundings)
        results = run(*sample.inputs)
        mismatch = sample.mismatch(program, results if isinstance(results, tuple | list) else [results])
        assert mismatch is None, mismatch


def assert_right(source, params, schedule, threads=2):
    """Builds for this machine, compares with the reference, and gives the generated code."""
    program, machine = parse(source, params), host_machine()
    code = compiler.generate(program, schedule, machine, threads)
    assert_matches_reference(
        program, schedule, tilewright.load(build_bundle(code, schedule, KernelTask(source, params), machine))
    )
    return code


MATMUL = definition("A: f32[M, K], B: f32[K, N]", "C[i:M, j:N] = sum[k:K](A[i, k] * B[k, j])", "C")
SOFTMAX = definition(
    "X: f32[M, N]",
    "top[i:M] = max[j:N](X[i, j]); E[i:M, j:N] = exp(X[i, j] - top[i]); total[i:M] = sum[j:N](E[i, j]); "
    "Y[i:M, j:N] = E[i, j] / total[i]",
)


def tiled_matmul(stage="C", rows=6, columns=16, depth=32):
    return [
        step("split", stage, "i", factor=rows),
        step("split", stage, "j", factor=columns),
        step("split", stage, "k", factor=depth),
        step("reorder", stage, loops=["j.o", "k.o", "i.o", "k.i", "i.i", "j.i"]),
        step("unroll", stage, "i.i"),
        step("vectorize", stage, "j.i"),
        step("cache_write", stage, "i.o"),
        step("parallel", stage, "j.o"),
    ]
