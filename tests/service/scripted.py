"""A server whose tuner follows a script, so that tests of the service are quick and know every cost in advance.

The name of the definition's function picks the script. A job's trials cost ever less, down to `cost_of(seed)`.
"""

import errno
import os
import signal
import time
from contextlib import contextmanager
from itertools import count

from compiler.frontend import parse
from db.database import Database
from service.jobs.attempt import attempt_job
from service.jobs.kernel_attempt import KernelAttempt
from tilewright.bundle import Bundle
from tuner.records import Built, Cost, Outcome, Trial, TrialState

BASELINE = 1.0
_sizes = count(1)


def request(script="quick", size=None, **fields):
    """A job for a computation of its own, unless `size` is given."""
    source = f"def {script}(A: f32[N]):\n    Y[i:N] = A[i] * 2\n    return Y"
    return {"source": source, "params": {"N": size or next(_sizes)}, **fields}


def cost_of(seed):
    return 0.1 + seed / 100


def bundle(cost):
    """Well-formed, but its one file holds only its cost."""
    described = dict.fromkeys(["name", "target", "architecture", "definition", "symbol"], "scripted")
    described |= dict.fromkeys(["schedule", "source", "header", "binary"], "cost")
    described |= {
        "kind": "operator",
        "packed_bytes": 0,
        "workspace_bytes": 0,
        "features": [],
        "inputs": [],
        "outputs": [],
    }
    return Bundle.of(described, {"cost": str(cost).encode()}).to_bytes()


class Bench:
    def compare(self, task, bundles, seconds, stop):
        return [Cost(float(Bundle.read(content).file("source"))) for content in bundles]


def run_job(task, plan, bench, history, observer):
    script = parse(task.source, task.params).name
    match script:
        case "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        case "raises":
            raise KeyError("oops")
        case "fills_disk":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        case "hangs":
            observer.on_baseline(Cost(BASELINE), Built([], Cost(BASELINE), bundle(BASELINE)))
            time.sleep(600)
    steps, best, stopped = plan.schedule or [], None, "single"
    if plan.schedule is not None or plan.trials == 0:
        best = Built(steps, Cost(cost_of(plan.seed)), bundle(cost_of(plan.seed)))
        if plan.schedule is not None:
            observer.on_trial(Trial(steps, "given", TrialState.succeeded, best.cost), best)
    else:
        observer.on_baseline(Cost(BASELINE))
        deadline, stopped = time.monotonic() + plan.seconds - history.seconds_used, "trials"
        for number in range(len(history.own) + 1, plan.trials + 1):
            time.sleep(0.05 if script == "slow" else 0)
            if observer.cancelled() or time.monotonic() > deadline:
                stopped = "cancelled" if observer.cancelled() else "seconds"
                break
            if number % 4 == 2:
                observer.on_trial(Trial(steps, f"source {number}", TrialState.wrong, error="a\0b\udc80"), None)
                continue
            cost = cost_of(plan.seed) * (1 + 0.01 * (plan.trials - number) / plan.trials)
            best = Built(steps, Cost(cost, spread=0.01), bundle(cost))
            observer.on_trial(
                Trial(steps, f"source {number}", TrialState.succeeded, best.cost, predicted=cost * 2), best
            )
    won = best is not None and (history.incumbent is None or best.cost.value < history.incumbent.cost.value)
    return Outcome(best, won, None if stopped == "single" else Cost(BASELINE), stopped)


@contextmanager
def searcher(settings, warm):
    database = Database(settings.database)
    yield lambda lease: attempt_job(database, lease, lambda attempt: KernelAttempt(attempt, None).run(Bench(), run_job))


if __name__ == "__main__":
    from service.cli.serve import serve
    from service.settings import Settings

    raise SystemExit(serve(None, Settings(), "tests.service.scripted:searcher"))
