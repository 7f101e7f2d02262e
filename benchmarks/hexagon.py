"""Packets under QEMU, for tuned kernels and for their scalar loop nests: `python -m benchmarks.hexagon`."""

import argparse

from benchmarks.unwatched import tuned
from compiler.frontend import parse
from compiler.library import operators
from tuner.benches import open_bench
from tuner.records import Plan, Task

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
    print("| Operator | First input | Scalar | Tuned | Fewer by |\n|---|---|---:|---:|---:|")
    with open_bench("hexagon-sim") as bench:
        for name, params in ROWS:
            task = Task(operators()[name].source, operators()[name].defaults | params, "hexagon-sim")
            scalar, best = (tuned(task, plan, bench).reported for plan in (Plan(schedule="naive"), search))
            shape = "×".join(map(str, parse(task.source, task.params).inputs[0].shape))
            print(f"| `{name}` | {shape} | {scalar:,.0f} | {best:,.0f} | {scalar / best:.0f}× |", flush=True)


if __name__ == "__main__":
    main()
