"""The parts of the check. Each runs in a process of its own, and adds lines of JSON to files in the report's folder."""

import json
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tilewright
from benchmarks.gpu.rows import MEMORY_BOUND, PEERS, gpu_rows
from benchmarks.unwatched import Run, tuned
from compiler.library import operators
from tilewright.bundle import Bundle
from tilewright.gpu.launcher import Launcher
from tuner.measure.bench import Bench
from tuner.records import KernelTask, Plan
from tuner.targets.table import open_bench

_AWKWARD = {"M": 53, "K": 29, "N": 3, "H": 13, "W": 11, "C": 6, "L": 21, "V": 50}
_ROUNDS, _CALLS = 7, 10

Timer = Callable[[], float]  # the seconds of one call, from `_CALLS` of them


def append(options: Namespace, file: str, record: dict[str, Any]) -> None:
    with (options.out / file).open("a", encoding="utf-8") as lines:
        lines.write(json.dumps(record) + "\n")


def check_operators(options: Namespace, *names: str) -> None:
    """At awkward sizes, the baseline and two candidates of each are checked against the reference."""
    with open_bench(options.target, folder=options.out) as bench:
        for name in names:
            operator = operators()[name]
            params = {key: _AWKWARD.get(key, usual) for key, usual in operator.defaults.items()}
            try:
                trials = _tuned(
                    options, name, KernelTask(operator.source, params, options.target), Plan(2, None), bench
                ).trials
                fault = next((trial.error for trial in trials if trial.error and "spills" not in trial.error), None)
            except Exception as error:
                fault = repr(error)
            append(options, "results.jsonl", {"name": name, "fault": fault})


def time_rows(options: Namespace, *names: str) -> None:
    """They share a process, since PyTorch takes longer to start its compiler than a row takes to tune."""
    for name in names:
        torch.compiler.reset()  # or a second shape of one function would be compiled as a dynamic one
        _time_row(options, name)


def _time_row(options: Namespace, name: str) -> None:
    row, source = gpu_rows(options.megabytes, options.small)[name.removeprefix("row ")]
    with open_bench(options.target, folder=options.out) as bench:
        task = KernelTask(source, row.params, options.target)
        bundle = _tuned(options, name, task, Plan(None, options.seconds), bench).bundle
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark, kernel, device = True, tilewright.load(bundle), _device_of_pytorch(options)
    dtypes = {"f32": torch.float32, "f16": torch.float16}
    inputs = [torch.randn(spec["shape"], dtype=dtypes[spec["dtype"]]) for spec in kernel.manifest["inputs"]]
    eager = PEERS[row.operator](row.params, *(x.to(device) for x in inputs))
    ours, expected = torch.from_numpy(kernel(*inputs)).float(), eager().float().cpu()
    if not (ours - expected).abs().max() <= 1e-2 * expected.abs().max():
        raise RuntimeError("it differs from PyTorch")
    timers, notes = {"ours": _our_timer(bundle, inputs), "eager": _timer(eager, device)}, {}
    if row.name in MEMORY_BOUND:
        copied = torch.empty((2, row.bytes // 2), dtype=torch.uint8, device=device)
        timers["copy"] = _timer(lambda: copied[0].copy_(copied[1]), device)
    if options.compile:
        try:
            timers["compiled"] = _timer(torch.compile(eager), device)
        except Exception as error:  # it needs Triton and a C compiler, which the machine may lack
            notes["note"] = f"torch.compile failed: {str(error).strip().splitlines()[0]}"
    rounds = [{who: timer() for who, timer in timers.items()} for _ in range(_ROUNDS)]
    seconds = {who: statistics.median(each[who] for each in rounds) for who in timers}
    result = {"name": name, "fault": None, "title": row.title, "seconds": seconds, "pytorch_on": device}
    append(options, "results.jsonl", result | notes)


def check_tensors(options: Namespace, name: str) -> None:
    """PyTorch's own tensors, used in place: a parameter, a negated view, and a call inside a CUDA graph."""
    if _device_of_pytorch(options) == "cpu" or options.target != "cuda":
        return append(options, "results.jsonl", {"name": name, "fault": None, "skipped": "PyTorch has no CUDA device"})
    task = KernelTask(operators()["dense"].source, {"M": 64, "K": 96, "N": 48}, "cuda")
    with open_bench("cuda", folder=options.out) as bench:
        kernel = tilewright.load(tuned(task, Plan(0, None), bench).bundle)
    x, w, b = (torch.randn(shape, device="cuda") for shape in ((64, 96), (96, 48), (48,)))
    close, bound = partial(torch.testing.assert_close, rtol=1e-3, atol=1e-3), kernel.bind(W=w)
    with torch.no_grad():
        close(kernel(torch._neg_view(x), torch.nn.Parameter(w), b), b - x @ w)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = bound(x, b)
    x.normal_()
    graph.replay()
    close(y, x @ w + b)
    append(options, "results.jsonl", {"name": name, "fault": None})


def check_backend(options: Namespace, name: str) -> None:
    """A small network through `torch.compile`, and a formula with its gradient through `jit`."""
    device, close = _device_of_pytorch(options), partial(torch.testing.assert_close, rtol=1e-3, atol=1e-3)
    fields = {} if device == "cuda" and options.target == "cuda" else {"target": options.target}
    x = torch.randn(8, 32, device="cpu" if fields else device, requires_grad=True)
    y = tilewright.jit("softmax", **fields)(x)
    close(torch.autograd.grad(y[:, 0].sum(), x), torch.autograd.grad(x.softmax(1)[:, 0].sum(), x))
    layers = torch.nn.Sequential(torch.nn.Linear(32, 24), torch.nn.GELU(), torch.nn.LayerNorm(24)).to(x.device)
    with torch.no_grad():
        close(torch.compile(layers, backend="tilewright", options={"strict": True, **fields})(x), layers(x))
    append(options, "results.jsonl", {"name": name, "fault": None})


def _tuned(options: Namespace, name: str, task: KernelTask, plan: Plan, bench: Bench) -> Run:
    run = tuned(task, plan, bench, keeps_choices=True)
    for trial in run.trials:
        append(options, "trials.jsonl", {"name": name, "source": task.source, "params": task.params, **asdict(trial)})
    return run


def _device_of_pytorch(options: Namespace) -> str:
    return "cuda" if options.target != "opencl" and torch.cuda.is_available() else "cpu"


def _our_timer(bundle: bytes, inputs: list[torch.Tensor]) -> Timer:
    launcher = Launcher(Bundle.read(bundle))
    memories = list(map(launcher.driver.allocate, launcher.sizes))
    for spec, memory, tensor in zip(launcher.inputs, memories, inputs, strict=False):
        launcher.driver.upload(memory, 0, spec.to_physical(tensor.numpy()))
    launcher.start("prepare", memories)
    timer = launcher.timer([memories] * _CALLS)
    return lambda: timer(1) / _CALLS


def _timer(call: Callable[[], Any], device: str) -> Timer:
    """On a GPU the calls are replayed as a graph, as ours are, so that neither side pays for Python."""

    def calls() -> None:
        for _ in range(_CALLS):
            call()

    def on_cpu() -> float:
        start = time.perf_counter()
        calls()
        return (time.perf_counter() - start) / _CALLS

    def on_gpu() -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1e3 / _CALLS

    calls()
    if device == "cpu":
        return on_cpu
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        calls()
    return on_gpu


if __name__ == "__main__":
    given = Namespace(**json.loads(sys.argv[1]))
    given.out = Path(given.out)
    globals()[sys.argv[2]](given, *sys.argv[3:])
