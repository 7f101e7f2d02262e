"""A job in this process, with no server and nothing stored."""

import time
from dataclasses import dataclass, field, replace

from tuner.jobs.kernel import run_job
from tuner.measure.bench import Bench
from tuner.records import Built, Cost, History, KernelTask, Plan, Trial
from tuner.search import Guidance


@dataclass
class Run:
    bundle: bytes = b""
    reported: float = 0
    seconds: float = 0
    stopped: str = ""
    trials: list[Trial] = field(default_factory=list)
    keeps_choices: bool = False

    def on_baseline(self, cost: Cost, built: Built | None) -> None:
        pass

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        self.trials.append(replace(trial, schedule=[], choices=trial.choices if self.keeps_choices else {}))

    def cancelled(self) -> bool:
        return False


def tuned(
    task: KernelTask, plan: Plan, bench: Bench, guidance: Guidance = Guidance.full, keeps_choices: bool = False
) -> Run:
    run, start = Run(keeps_choices=keeps_choices), time.perf_counter()
    outcome = run_job(task, plan, bench, History(), run, guidance)
    if not outcome.best:
        raise RuntimeError(f"{task.source.partition('(')[0]}: {outcome.error}")
    run.bundle, run.reported, run.stopped = outcome.best.bundle, outcome.best.cost.value, outcome.stopped
    run.seconds = time.perf_counter() - start
    return run
