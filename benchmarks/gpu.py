"""On a CUDA GPU, check the library's operators and then time the rows beside PyTorch: `python -m benchmarks.gpu`.

It needs NumPy, scikit-learn, cuda-bindings with NVRTC, and PyTorch: no server, database, Dask or C compiler.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import tilewright
from benchmarks.rows import ROWS, Row
from benchmarks.unwatched import tuned
from compiler.library import operators
from tuner.measure.bench import Bench
from tuner.records import KernelTask, MissingDevice, Plan
from tuner.targets.table import open_bench

_AWKWARD = {"M": 53, "K": 29, "N": 3, "H": 13, "W": 11, "C": 6, "L": 21, "V": 50}
_MEMORY_BOUND = {
    "softmax": "M",
    "layer-norm": "M",
    "gelu": "M",
    "norm": "M",
    "matvec": "N",
    "transpose": "M",
    "depthwise": "N",
}
_ROUNDS, _CALLS = 7, 20


def _convolution(p: dict[str, Any], x: Any, f: Any, bias: Any = None) -> Callable[[], Any]:
    """On channels-last tensors, as cuDNN likes them."""
    x, options = x.permute(0, 3, 1, 2), {"stride": p["T"], "padding": p["P"]}
    f = (f.permute(3, 2, 0, 1) if f.ndim == 4 else f.permute(2, 0, 1)[:, None]).contiguous(
        memory_format=torch.channels_last
    )
    if bias is None:
        return lambda: functional.conv2d(x, f, groups=p["C"], **options).permute(0, 2, 3, 1)
    return lambda: functional.conv2d(x, f, bias, **options).relu_().permute(0, 2, 3, 1)


def _transposed(p: dict[str, Any], x: Any, f: Any) -> Callable[[], Any]:
    x, f = x.permute(0, 3, 1, 2), f.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
    return lambda: functional.conv_transpose2d(x, f, stride=p["T"], padding=p["P"]).permute(0, 2, 3, 1)


# By operator: from the parameters and the inputs, a call. PyTorch has no u8 × i8 product on a GPU.
PEERS: dict[str, Callable[..., Callable[[], Any]]] = {
    "matmul": lambda p, a, b: lambda: a @ b,
    "matvec": lambda p, a, b: lambda: a @ b,
    "dense_relu": lambda p, x, w, b: lambda: torch.addmm(b, x, w).relu_(),
    "batch_matmul_transposed": lambda p, a, b: lambda: a @ b.mT,
    "conv2d_bias_relu": _convolution,
    "conv2d_depthwise": _convolution,
    "conv2d_transposed": _transposed,
    "softmax": lambda p, x: lambda: x.softmax(1),
    "layer_norm": lambda p, x, g, b: lambda: functional.layer_norm(x, g.shape, g, b, p["epsilon"]),
    "bias_gelu": lambda p, x, b: lambda: functional.gelu(x + b),
    "causal_attention": lambda p, *qkv: (
        lambda: functional.scaled_dot_product_attention(*(t[None] for t in qkv), is_causal=True)[0]
    ),
    "transpose": lambda p, x: lambda: x.T.contiguous(),
    "norm": lambda p, x: lambda: torch.linalg.vector_norm(x),
}


def gpu_rows(megabytes: int) -> list[tuple[Row, str]]:
    """Each with its definition."""
    rows = []
    for row in (row for row in ROWS if row.operator in PEERS):
        if name := _MEMORY_BOUND.get(row.name):
            row = replace(
                row, params=row.params | {name: row.params[name] * max(round(megabytes * 1e6 / row.bytes), 1)}
            )
        rows.append((row, row.source))
    large = Row("large", "matmul 4096³", "matmul", dict.fromkeys("MKN", 4096))
    half = large.source.replace("f32", "f16").replace("= sum", "= f16(sum").replace("B[k, j])", "B[k, j]))")
    return [(large, large.source), (replace(large, title="f16 matmul 4096³"), half), *rows]


def check_library(bench: Bench) -> int:
    """Every trial is checked against the reference. Gives the number of operators with a trial that failed."""
    failed = 0
    for name, operator in operators().items():
        params = {key: _AWKWARD.get(key, usual) for key, usual in operator.defaults.items()}
        try:
            trials = tuned(KernelTask(operator.source, params, bench.device.target), Plan(2, None), bench).trials
            faults = [trial.error for trial in trials if trial.error and "spills" not in trial.error]
        except RuntimeError as error:
            faults = [str(error)]
        if faults:
            failed += 1
            print(f"{name}: {faults[0]}", flush=True)
    print(f"{len(operators()) - failed} operators passed, {failed} failed\n", flush=True)
    return failed


def in_turns(calls: list[Callable[[], Any]]) -> list[float]:
    """The median seconds of each, by CUDA's events."""
    rounds: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, times in zip(calls, rounds, strict=True):
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()
            start.record()
            for _ in range(_CALLS):
                call()
            stop.record()
            stop.synchronize()
            times.append(start.elapsed_time(stop) / 1e3 / _CALLS)
    return [statistics.median(times) for times in rounds]


def compare(row: Row, source: str, seconds: float, bench: Bench) -> str:
    kernel = tilewright.load(tuned(KernelTask(source, row.params, "cuda"), Plan(None, seconds), bench).bundle)
    specs = kernel.manifest["inputs"]
    dtypes = {"f32": torch.float32, "f16": torch.float16}
    inputs = [torch.randn(spec["shape"], dtype=dtypes[spec["dtype"]], device="cuda") for spec in specs]
    pairs = list(zip(specs, inputs, strict=True))
    fast = kernel.bind(**{spec["name"]: tensor.cpu() for spec, tensor in pairs if spec["const"]})
    unbound, peer = [tensor for spec, tensor in pairs if not spec["const"]], PEERS[row.operator](row.params, *inputs)
    out, expected = fast(*unbound), peer().float()
    if not (out.float() - expected).abs().max() <= 1e-2 * expected.abs().max():
        return f"| {row.title} | differs from PyTorch | | | |"
    copied = torch.empty((2, row.bytes // 2), dtype=torch.uint8, device="cuda")
    ours, theirs, copy = in_turns([partial(fast, *unbound, out=out), peer, lambda: copied[0].copy_(copied[1])])
    share = f"{copy / ours:.0%}" if row.name in _MEMORY_BOUND else ""
    return f"| {row.title} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f}× | {share} |"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of tuning for each row")
    parser.add_argument("--megabytes", type=int, default=256, help="that a memory-bound row reads and writes")
    options, start = parser.parse_args(), time.monotonic()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    with open_bench("cuda") as bench:
        try:
            print(bench.device.name)
        except MissingDevice as error:
            sys.exit(f"There is no CUDA device: {error}")
        failed = check_library(bench)
        print(
            "| Row | Tilewright, ms | PyTorch, ms | Speed-up | Share of a copy's bandwidth |\n|---|---:|---:|---:|---:|"
        )
        for row, source in gpu_rows(options.megabytes):
            try:
                print(compare(row, source, options.seconds, bench), flush=True)
            except RuntimeError as error:
                failed += 1
                print(f"| {row.title} | failed: {error} | | | |", flush=True)
    print(f"\n{time.monotonic() - start:.0f} s in all")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
