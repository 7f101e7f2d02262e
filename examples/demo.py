"""Start a server, tune a dense layer through HTTP, fetch its kernel and time it beside NumPy."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # the benchmarks are in the checkout, and are never installed

import tilewright
from benchmarks.case import Case
from benchmarks.faults import fault_lines
from benchmarks.turns import BUNDLE, OPENBLAS_OVERRIDES, Contender, take_quiet_turns

SOURCE = Path(__file__).with_name("dense.tw").read_text()
M, K, N = 128, 768, 768


@contextmanager
def server() -> Iterator[str]:
    """`tilewright serve` on a free port, with a data folder that is thrown away."""
    with tempfile.TemporaryDirectory() as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TILEWRIGHT_")}
        environment |= {"TILEWRIGHT_HOME": home, "TILEWRIGHT_LOG_LEVEL": "warning"}
        command = [sys.executable, "-P", "-m", "service.cli", "serve", "--host", "127.0.0.1", "--port", "0"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            try:
                greeting = process.stdout.readline() or sys.exit("The server did not start.")
                yield greeting.split()[-1]
            finally:
                process.terminate()


def tune(url: str, seconds: float) -> bytes:
    with tilewright.Client(url) as client:
        job = client.submit(SOURCE, {"M": M, "K": K, "N": N}, seconds=seconds)
        print(f"Tuning for up to {seconds:g} seconds. Watch it at {url}/jobs/{job.id}", flush=True)
        for now in client.watch(job, every=2):
            if now.best:
                print(f"  {now.trials_done:3} trials, best {now.best.cost * 1e3:.3f} ms", flush=True)
        if now.state != "succeeded":
            sys.exit(f"The job {now.state}: {now.error}")
        return client.bundle(now.kernel_id)


def race(bundle: bytes) -> None:
    """As the benchmark does it: each in a process of its own, on as many threads, checked and then timed in turns."""
    random, threads = np.random.default_rng(0), tilewright.available_cores()
    x, w, bias = (random.standard_normal(shape, np.float32) for shape in ((M, K), (K, N), (N,)))
    case = Case("dense_relu", {}, [x, w, bias], np.maximum(x.astype(np.float64) @ w + bias, 0).astype(np.float32))
    with (
        Contender(BUNDLE, threads) as ours,
        Contender("benchmarks.kernels.peers.numpy", threads, unset=OPENBLAS_OVERRIDES) as theirs,
    ):
        ours.enter(case, bundle)
        theirs.enter(case)
        contenders = {"Tilewright": ours, "NumPy": theirs}
        if faults := fault_lines({name: contender.faults for name, contender in contenders.items()}):
            sys.exit("\n".join(faults))
        print(f"\nThe kernel's answer is right. Timing it on {threads} threads beside NumPy {theirs.version()}.")
        timings = take_quiet_turns(contenders, [[name] for name in contenders])
    if not timings:
        print("The machine stayed too busy for a fair timing.")
        return
    for name, timing in timings.items():
        rate = 2 * M * K * N / timing.seconds / 1e9
        print(f"{name:<10} {timing.seconds * 1e3:7.3f} ms ± {timing.spread:<4.0%} {rate:6.0f} GFLOP/s")
    print(f"Tilewright runs at {timings['NumPy'].seconds / timings['Tilewright'].seconds:.2f}× NumPy's speed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    seconds = parser.parse_args().seconds
    print(f"{SOURCE}\nwith M={M}, K={K}, N={N}\n")
    with server() as url:
        bundle = tune(url, seconds)
    race(bundle)


if __name__ == "__main__":
    main()
