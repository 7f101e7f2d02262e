"""Packets under QEMU, for tuned kernels and for their scalar loop nests: `python -m benchmarks.hexagon`."""

import argparse

from benchmarks.search.runs import Run
from compiler.frontend import parse
from compiler.library import operators
from tuner.bench import Bench
from tuner.benches import open_bench
from tuner.job import run_job
from tuner.records import History, Plan, Task

_FLATTENED = ((1, 1, 1, 2048), (1, 2, 4, 2048), (1, 8, 8, 1024), (2, 4, 8, 1024))
ROWS = (
    ("matmul_int8", {"M": 64, "K": 128, "N": 128}),
    *(("batch_flatten", dict(zip("NHWC", shape, strict=True))) for shape in _FLATTENED),
    *((name, {}) for name in operators() if name.startswith("quantised_") or name == "batch_flatten_u8"),
)


def packets(task: Task, plan: Plan, bench: Bench) -> float:
    outcome = run_job(task, plan, bench, History(), Run())
    if not outcome.best:
        raise RuntimeError(outcome.error)
    return outcome.best.cost.value


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hexagon", description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    search = Plan(parser.parse_args().trials, None)
    print("| Operator | First input | Scalar | Tuned | Fewer by |\n|---|---|---:|---:|---:|")
    with open_bench("hexagon-sim") as bench:
        for name, params in ROWS:
            task = Task(operators()[name].source, operators()[name].defaults | params, "hexagon-sim")
            scalar, tuned = (packets(task, plan, bench) for plan in (Plan(schedule="naive"), search))
            shape = "×".join(map(str, parse(task.source, task.params).inputs[0].shape))
            print(f"| `{name}` | {shape} | {scalar:,.0f} | {tuned:,.0f} | {scalar / tuned:.0f}× |", flush=True)


if __name__ == "__main__":
    main()
