"""What `tilewright.jit` costs to build, to find and to call: `python -m benchmarks.pytorch.jit`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

import tilewright
from tuner.targets.cpu.host import cpu_name

_SIZES = 48, 72, 96, 120, 144, 168  # the first only warms both up
_FUNCTIONS: dict[str, tuple[Callable[..., torch.Tensor], Callable[[int], list[tuple[int, ...]]]]] = {
    "softmax": (lambda x: x.softmax(1), lambda n: [(n, 4 * n)]),
    "layer_norm": (lambda x, g, b: functional.layer_norm(x, g.shape, g, b), lambda n: [(n, 4 * n), (4 * n,), (4 * n,)]),
    "dense_gelu": (lambda x, w, b: functional.gelu(x @ w + b), lambda n: [(n, 256), (256, 2 * n), (2 * n,)]),
    "matmul": (lambda a, b: a @ b, lambda n: [(n, 256), (256, 2 * n)]),
}
_NEW_PROCESS = """if True:
    import time, numpy as np
    x, start = np.ones((48, 192), "f4"), time.perf_counter()
    import tilewright
    tilewright.jit("softmax")(x)
    print(time.perf_counter() - start)
"""


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def builds(name: str) -> str:
    function, shapes = _FUNCTIONS[name]
    sides = tilewright.jit(name), torch.compile(function, dynamic=False)
    times = [[seconds_for(partial(side, *map(torch.randn, shapes(n)))) for side in sides] for n in _SIZES][1:]
    return f"| {name} | {' | '.join(f'{statistics.median(column):.2f}' for column in zip(*times, strict=True))} |"


def overhead(name: str, *inputs: torch.Tensor) -> str:
    """Beside the bound kernel with its output given, in turns."""
    op = tilewright.jit(name)
    output, kernel = op(*inputs), op.built_for(inputs).kernel
    pairs = list(zip(kernel.manifest["inputs"], inputs, strict=True))
    bound = kernel.bind(**{spec["name"]: x.clone() for spec, x in pairs if spec["const"]})
    calls = partial(op, *inputs), partial(bound, *(x for spec, x in pairs if not spec["const"]), out=output)
    times = [[timeit.timeit(call, number=2000) / 2000 for call in calls] for _ in range(21)]
    ours, plain = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
    return f"A call of {name} with tensors takes {ours:.1f} µs, and one of its bound kernel {plain:.1f} µs"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TILEWRIGHT_HOME": folder, "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor"}
        print(f"{cpu_name()}\n\n| A new shape | `jit`, s | `torch.compile`, s |\n|---|---:|---:|")
        print("\n".join(map(builds, _FUNCTIONS)))
        starts = [float(subprocess.check_output([sys.executable, "-c", _NEW_PROCESS])) for _ in range(7)]
        print(f"\nIn a new process, importing and the first call take {statistics.median(starts) * 1e3:.0f} ms")
        print(overhead("softmax", torch.randn(2, 16)))
        print(overhead("dense", torch.randn(4, 32), torch.randn(32, 32), torch.randn(32)))


if __name__ == "__main__":
    main()
