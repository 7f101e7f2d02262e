"""Following a job, with its progress on stderr."""

import shutil
import sys
from collections.abc import Callable

from tilewright.client import Client
from tilewright.figures import cost, cost_of, figure
from tilewright.records import Record

_POLL_SECONDS = 0.3
_PLAIN_SECONDS = 5.0  # between lines, where none can be drawn over another
_BAR = 20  # characters


def follow(client: Client, job: Record, is_interrupted: Callable[[], object] = bool, patience: float = 0) -> Record:
    """The job once it has ended, or has been cancelled because `is_interrupted`.

    A terminal or a notebook gets one live line. Anywhere else a line is printed now and then, after `patience` seconds.
    """
    is_live, drawn = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__, ""
    said, next_line = "", patience
    try:
        for now in client.watch(job, _POLL_SECONDS):
            if is_interrupted():
                return client.cancel(job)
            status = _status(now)
            if is_live:
                bar = ("━" * int(now.progress * _BAR)).ljust(_BAR, "─")
                line = f"{job.name} {bar} {now.seconds_used:.0f} s, {status}"[: shutil.get_terminal_size().columns - 1]
                print(f"\r{line.ljust(len(drawn))}", end="", file=sys.stderr, flush=True)
                drawn = line
            elif status != said and (now.seconds_used >= next_line or now.waiting_for):
                print(f"{job.name}: {status}", file=sys.stderr, flush=True)
                said, next_line = status, now.seconds_used + _PLAIN_SECONDS
    finally:
        if drawn:
            print(f"\r{' ' * len(drawn)}\r", end="", file=sys.stderr, flush=True)
    return now


def _status(job: Record) -> str:
    if job.waiting_for or job.state == "queued":
        return f"waiting for {job.waiting_for}" if job.waiting_for else "queued"
    if job.get("machines"):
        return "; ".join(f"{m.name} {cost_of(m.best) if m.best else m.state}" for m in job.machines)
    parts = [
        job.parts and _kernel_status(job.parts),
        f"{job.trials_done} trial{'s' * (job.trials_done != 1)}",
        job.best and f"best {cost_of(job.best)}",
        job.gflops and figure(job.gflops, " GFLOP/s"),
        job.speedup and figure(job.speedup, "× speed-up"),
    ]
    return ", ".join(filter(None, parts))


def _kernel_status(parts: list[Record]) -> str:
    built = f"{sum(part.kernel_id is not None for part in parts)}/{len(parts)} kernels"
    for part in parts:
        if part.state == "tuning":
            return f"{built}, tuning {part.name}" + f" from {cost(part.cost, 'seconds')}" * bool(part.cost)
    return f"{built}, checking the model" if all(part.kernel_id for part in parts) else built
