"""The jobs that the study runs."""

import time
from pathlib import Path
from random import Random

import psutil

from benchmarks.rows import Row
from benchmarks.unwatched import Run, tuned
from tests.service.processes import Server
from tuner.measure.bench import Bench
from tuner.records import Device, KernelTask, Plan
from tuner.search import Guidance
from tuner.search.ranking import Ranker
from tuner.targets.cpu.cost_model import CpuCostModel
from tuner.targets.cpu.rules import CpuSpace

_SIZES = ("M", "K", "N", "H", "W", "L")  # the parameters that a similar shape scales, if they are large
_SIMILAR = (0.75, 1.25)
_SIMILAR_SECONDS = 8


def task_of(row: Row, device: Device) -> KernelTask:
    return KernelTask(row.source, row.params, threads=device.cores)


def from_nothing(row: Row, plan: Plan, bench: Bench, guidance: Guidance = Guidance.full) -> Run:
    """A job that finds the database empty."""
    return tuned(task_of(row, bench.device), plan, bench, guidance)


def on_a_server(rows: list[Row], home: Path) -> tuple[dict[str, Run], dict[str, Run]]:
    """For each row: `trials: 0` with no trial stored, and 10 trials after two similar shapes have been tuned."""
    with Server(home) as server:

        def job(row: Row, params: dict[str, int | float], **budget: float) -> Run:
            start = time.perf_counter()
            ended = server.client.wait(server.client.submit(row.source, params, **budget))
            seconds = time.perf_counter() - start
            return Run(server.client.bundle(ended.kernel_id), ended.best.cost, seconds)

        server.client.tune(operator="norm", params={"M": 8, "N": 8}, trials=0)  # a running server has finished starting
        guesses = {row.name: job(row, row.params, trials=0) for row in rows}
    with Server(home / "transfer") as server:
        transfers = {}
        for row in rows:
            for scale in _SIMILAR:
                scaled = {
                    name: round(size * scale) for name, size in row.params.items() if name in _SIZES and size > 32
                }
                job(row, row.params | scaled, seconds=_SIMILAR_SECONDS)
            transfers[row.name] = job(row, row.params, trials=10)
    return guesses, transfers


def ranked_a_second(row: Row, device: Device, count: int = 300) -> float:
    """Random candidates, which share less work than neighbours do, taken from choices to features."""
    ranker = Ranker(CpuSpace(row.program, device.machine, device.cores), CpuCostModel(device, device.cores))
    rng, start = Random(0), time.perf_counter()
    features = [ranker.rank({}, rng).features for _ in range(count)]
    return len(features) / (time.perf_counter() - start)


def resident_megabytes() -> float:
    return float(psutil.Process().memory_info().rss / 1e6)
