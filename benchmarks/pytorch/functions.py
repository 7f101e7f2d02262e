"""Each elementary function beside PyTorch's, on one thread, in the cache: `python -m benchmarks.pytorch.functions`."""

import statistics
import timeit
from functools import partial

import torch

import tilewright
from tuner.targets.cpu.host import cpu_name

_ELEMENTS = 1 << 15
_UNARY = "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "sin", "cos"
_FORMULAS = {name: f"{name}(A[i])" for name in _UNARY} | {"atan2": "atan2(A[i], B[i])", "pow": "A[i] ** B[i]"}
_TYPES = {"f32": torch.float32, "f64": torch.float64}


def speedup(name: str, dtype: str) -> float:
    """The median ratio over rounds in which the two take turns. Both write to an output that exists already."""
    names = "A" if name in _UNARY else "AB"
    inputs = [0.1 + 5 * torch.rand(_ELEMENTS, dtype=_TYPES[dtype]) for _ in names]
    parameters = ", ".join(f"{each}: {dtype}[{_ELEMENTS}]" for each in names)
    source = f"def function({parameters}):\n    Y[i:{_ELEMENTS}] = {_FORMULAS[name]}\n    return Y"
    functions = tilewright.tune(source, trials=0, threads=1), getattr(torch, name)
    outputs = [torch.empty_like(inputs[0]) for _ in functions]
    calls = [partial(function, *inputs, out=y) for function, y in zip(functions, outputs, strict=True)]
    times = [[timeit.timeit(call, number=20) for call in calls] for _ in range(51)]
    torch.testing.assert_close(*outputs)
    return statistics.median(theirs / ours for ours, theirs in times)


def main() -> None:
    torch.set_num_threads(1)
    print(f"{cpu_name()}\n\n| | {' | '.join(f'`{name}`' for name in _FORMULAS)} |\n|---|{'---:|' * len(_FORMULAS)}")
    for dtype in _TYPES:
        print(f"| `{dtype}` | {' | '.join(f'{speedup(name, dtype):.1f}×' for name in _FORMULAS)} |", flush=True)


if __name__ == "__main__":
    main()
