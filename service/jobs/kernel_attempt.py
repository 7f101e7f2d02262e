"""An attempt at one kernel's job. It runs the tuner, and commits each trial as it ends."""

from collections.abc import Callable
from dataclasses import replace

import compiler
from compiler.errors import ScheduleError
from db import kernels, leases, tables
from service import costs
from service.jobs import conversions
from service.jobs.attempt import Attempt
from service.params import size_names
from tuner.jobs.kernel import Observer, kernel_key, run_job
from tuner.measure.bench import Bench
from tuner.records import Built, Cost, History, KernelTask, Outcome, Plan, Step, Trial

HEAD_TO_HEAD_SECONDS = 1.0

Tune = Callable[[KernelTask, Plan, Bench, History, Observer], Outcome]


class KernelAttempt:
    """This is also the tuner's `Observer`."""

    def __init__(self, attempt: Attempt, extern_folder: str | None) -> None:
        job, self._attempt, self.cancelled = attempt.job, attempt, attempt.cancelled
        assert job.threads is not None
        self._task = KernelTask(job.definition, job.params, job.target, job.threads, job.rewrites, extern_folder)
        self._search = attempt.begin(kernel_key(self._task, attempt.device))
        self._program = self._task.program()

    def run(self, bench: Bench, tune: Tune = run_job) -> None:
        """End the job, or raise what interrupted the attempt."""
        attempt, plan = self._attempt, conversions.plan(self._attempt.job)
        with attempt.database.read() as session:
            history, incumbent_id = conversions.history_of(session, self._search)
            saved = session.get(tables.Checkpoint, attempt.job.id)
            predecessor = kernels.best_of_earlier_compiler(session, self._search)
        if predecessor and attempt.job.searches and plan.start is None and not history.incumbent:
            plan = replace(plan, start=self._if_legal(predecessor.schedule))
        outcome = tune(self._task, plan, bench, history, self)

        def compare(bundles: list[bytes]) -> list[Cost | None]:
            return bench.compare(self._task, bundles, HEAD_TO_HEAD_SECONDS, self.cancelled)

        if saved and not outcome.best:  # an earlier attempt's best, which has yet to meet the incumbent
            attempt.succeed(replace(outcome, beat_incumbent=False), saved, None, compare)
        elif outcome.error or not (outcome.best or history.incumbent):
            attempt.fail(outcome.error or "the budget ran out before any kernel was checked")
        else:
            attempt.succeed(outcome, self._checkpoint(outcome.best) if outcome.best else None, incumbent_id, compare)

    def on_baseline(self, cost: Cost, built: Built | None = None) -> None:
        with self._attempt.interrupting_on_failure(), self._attempt.writing() as (session, job):
            job.baseline = costs.stored(cost, size_names(job.params))
            if built:
                leases.keep(session, job, self._checkpoint(built))

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        with self._attempt.interrupting_on_failure(), self._attempt.writing() as (session, job):
            if job.searches or not job.trials_done:  # a lone measurement is repeated when its job resumes
                leases.add_trial(session, job, conversions.trial_row(trial, self._search), self._search)
                if built:
                    leases.keep(session, job, self._checkpoint(built))

    def _checkpoint(self, built: Built) -> tables.Checkpoint:
        return conversions.kernel_checkpoint(built, self._search, self._program)

    def _if_legal(self, schedule: list[Step]) -> list[Step] | None:
        """A stored schedule may use another user's names for the stages, or a step that no longer applies."""
        try:
            return compiler.resolve_schedule(self._program, schedule, self._task.target, self._task.rewrites)
        except ScheduleError:
            return None
