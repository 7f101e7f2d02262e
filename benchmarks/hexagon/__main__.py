"""Tuned kernels' packets under QEMU, beside scalar code and the issue-rate limit: `python -m benchmarks.hexagon`."""

import argparse

from benchmarks.unwatched import tuned
from compiler.frontend import parse
from compiler.library import operators
from tuner.records import KernelTask, Plan
from tuner.targets.hexagon.issue_rate import issue_limit
from tuner.targets.table import open_bench

_FLATTENED = ((1, 1, 1, 2048), (1, 2, 4, 2048), (1, 8, 8, 1024), (2, 4, 8, 1024))
ROWS = (
    ("matmul_int8", {"M": 64, "K": 128, "N": 128}),
    *(("batch_flatten", dict(zip("NHWC", shape, strict=True))) for shape in _FLATTENED),
    *((name, {}) for name in operators() if name.startswith("quantised_") or name == "batch_flatten_u8"),
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hexagon", description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    search = Plan(parser.parse_args().trials, None)
    print("| Operator | First input | Scalar | Tuned | Limit | Set by | Limit ÷ tuned |")
    print("|---|---|---:|---:|---:|---|---:|")
    with open_bench("hexagon-sim") as bench:
        for name, params in ROWS:
            task = KernelTask(operators()[name].source, operators()[name].defaults | params, "hexagon-sim")
            scalar, best = (tuned(task, plan, bench).reported for plan in (Plan(schedule="naive"), search))
            program = parse(task.source, task.params)
            shape, (limit, busiest) = "×".join(map(str, program.inputs[0].shape)), issue_limit(program)
            counts = f"{scalar:,.0f} | {best:,.0f} | {limit:,}"
            print(f"| `{name}` | {shape} | {counts} | {busiest} | {limit / best:.0%} |", flush=True)


if __name__ == "__main__":
    main()
