"""What a call from Python costs when the kernel does next to nothing: `python -m benchmarks.call_overhead`."""

import timeit
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

import compiler
import tilewright
from compiler.frontend import parse
from compiler.schedule.cases import Case, joined
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask, Step
from tuner.targets.cpu.host import cpu_name, host_machine

SOURCE = """def affine(X: f32[2, 8], W: const[f32[8]], bias: f32[8]):
    Y[i:2, j:8] = X[i, j] * W[j] + bias[j]
    return Y"""


def build(schedule: list[Step], threads: int) -> tilewright.Kernel:
    code = compiler.generate(parse(SOURCE, {}), schedule, host_machine(), threads)
    return tilewright.load(build_bundle(code, schedule, KernelTask(SOURCE, threads=threads), host_machine()))


def build_ranged() -> tilewright.Kernel:
    task = KernelTask(SOURCE.replace("[2,", "[M,").replace("i:2", "i:M"), {"M": {"min": 1, "max": 64}})
    schedule = joined([*(Case({"M": (n, n + 9)}, []) for n in range(10, 60, 10)), Case({}, [])])
    code = compiler.generate(task.program(), schedule, host_machine(), 1)
    return tilewright.load(build_bundle(code, schedule, task, host_machine()))


def main() -> None:
    x, y, w, bias = (np.ones(shape, np.float32) for shape in [(2, 8), (2, 8), 8, 8])
    kernel, strided = build([], 1), np.asfortranarray(x)
    fast, parallel = kernel.bind(W=w), build([{"op": "parallel", "stage": "Y", "loop": "i"}], 2).bind(W=w)
    calls: dict[str, Callable[[], object]] = {
        "bound, with out=": lambda: fast(x, bias, out=y),
        "the same on two threads": lambda: parallel(x, bias, out=y),
        "bound, inputs by name": lambda: fast(X=x, bias=bias, out=y),
        "bound, allocating its output": lambda: fast(x, bias),
        "unbound, with out=": lambda: kernel(x, w, bias, out=y),
        "an input that must be copied": lambda: fast(strided, bias, out=y),
        "np.add(x, bias, out=y), for scale": lambda: np.add(x, bias, out=y),
    }
    ranged = build_ranged().bind(W=w)
    calls["sizes that vary, in the last of six cases"] = lambda: ranged(x, bias, out=y)
    if find_spec("torch"):
        import torch

        tensor_x, tensor_bias, tensor_y = map(torch.from_numpy, (x, bias, y))
        calls["bound, PyTorch tensors"] = lambda: fast(tensor_x, tensor_bias, out=tensor_y)
    print(f"{cpu_name()}; the median of 21 runs of 2,000 calls\n\n| Call | µs |\n|---|---:|")
    for name, call in calls.items():
        print(f"| {name} | {np.median(timeit.repeat(call, number=2000, repeat=21)) / 2000 * 1e6:.2f} |")


if __name__ == "__main__":
    main()
