"""Start a server, tune a dense layer through HTTP, fetch its kernel and time it beside NumPy."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tilewright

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


def tune(url: str, seconds: float) -> tilewright.Kernel:
    with tilewright.Client(url) as client:
        job = client.submit(SOURCE, {"M": M, "K": K, "N": N}, seconds=seconds)
        print(f"Tuning for up to {seconds:g} seconds. Watch it at {url}/jobs/{job.id}", flush=True)
        for now in client.watch(job, every=2):
            if now.best:
                print(f"  {now.trials_done:3} trials, best {now.best.cost * 1e3:.3f} ms", flush=True)
        if now.state != "succeeded":
            sys.exit(f"The job {now.state}: {now.error}")
        return tilewright.load(client.bundle(now.kernel_id))


def race(contenders: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Seconds a call. They take turns, so that a busy moment does not fall on one alone."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(0.2)  # until the other's threads stop spinning
            times[name] += timeit.repeat(call, number=1, repeat=30)
    return {name: statistics.median(samples) for name, samples in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    seconds = parser.parse_args().seconds
    print(f"{SOURCE}\nwith M={M}, K={K}, N={N}\n")
    with server() as url:
        kernel = tune(url, seconds)

    random = np.random.default_rng(0)
    x, w, bias = (random.standard_normal(shape, np.float32) for shape in ((M, K), (K, N), (N,)))
    ours, theirs = np.empty((2, M, N), np.float32)
    bound = kernel.bind(W=w)
    times = race(
        {
            "Tilewright": lambda: bound(x, bias, out=ours),
            "NumPy": lambda: np.maximum(np.add(np.matmul(x, w, out=theirs), bias, out=theirs), 0, out=theirs),
        }
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    print("\nThe kernel's answer agrees with NumPy's.")
    for name, cost in times.items():
        print(f"{name:<10} {cost * 1e3:7.3f} ms {2 * M * K * N / cost / 1e9:6.0f} GFLOP/s")
    print(f"Tilewright runs at {times['NumPy'] / times['Tilewright']:.2f}× NumPy's speed.")


if __name__ == "__main__":
    main()
