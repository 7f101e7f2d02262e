"""One job from start to end: the baseline, the search, and a final in which the best are timed side by side."""

import gc
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import inf
from time import monotonic
from typing import Protocol

import compiler
from compiler.codegen import Generated
from compiler.errors import ScheduleError
from compiler.frontend import computation_key
from tuner.jobs.final import hold_final
from tuner.measure.bench import Bench
from tuner.records import (
    Built,
    Candidate,
    Cost,
    Device,
    History,
    KernelTask,
    Measurement,
    Outcome,
    Plan,
    Step,
    Task,
    Trial,
)
from tuner.reference import UncheckableError
from tuner.search import Guidance, Proposal, Search
from tuner.targets.table import TARGETS, space_and_model

_BATCH = 3  # candidates for each that can be built at once
_FINALISTS = 8
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000  # lowering makes many small objects, and hardly any cycles
_BARREN_ROUNDS = 12  # batches in a row with no new source, after which the space counts as exhausted
_FINAL_SHARE, _SHORTEST_FINAL, _LONGEST_FINAL = 0.06, 0.25, 3.0
_TURN_FINALISTS, _TURN_FINAL = 2, 0.4


class Observer(Protocol):
    def on_baseline(self, cost: Cost, built: Built) -> None: ...

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        """`built` is given when the trial is the job's best so far."""

    def cancelled(self) -> bool: ...


def kernel_key(task: KernelTask, device: Device) -> str:
    """Kernels with one key compute the same thing under the same conditions, so the fastest serves for all."""
    return key_for(computation_key(task.program()), task, device)


def key_for(computation: str, task: Task, device: Device) -> str:
    parts = [computation, task.target, device.kind, task.threads, task.rewrites, compiler.VERSION]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def source_digest(code: Generated) -> str:
    """The same whatever the user called things: the printer ends every name that comes from theirs in an underscore."""
    numbers: dict[str, int] = {}
    source = code.source.replace(code.symbol, "") + str(code.manifest.get("launches", ""))
    plain = re.sub(r"\b[A-Za-z]\w*_\b", lambda name: f"${numbers.setdefault(name[0], len(numbers))}", source)
    return hashlib.sha256(plain.encode()).hexdigest()


def run_job(
    task: KernelTask, plan: Plan, bench: Bench, history: History, observer: Observer, guidance: Guidance = Guidance.full
) -> Outcome:
    job = Job(task, plan, bench, history, observer, guidance)
    try:
        with few_collections():
            if plan.schedule is not None:
                return job.given(plan.schedule)
            return job.guess() if plan.trials == 0 else job.search()
    except UncheckableError as error:
        return Outcome(None, False, None, "single", str(error))


@contextmanager
def few_collections() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@dataclass(frozen=True)
class _Attempt:
    proposal: Proposal
    candidate: Candidate
    digest: str


class Job:
    def __init__(
        self,
        task: KernelTask,
        plan: Plan,
        bench: Bench,
        history: History,
        observer: Observer,
        guidance: Guidance = Guidance.full,
    ) -> None:
        self.started = monotonic() - history.seconds_used
        self.task, self.plan, self.bench, self.history, self.observer = task, plan, bench, history, observer
        self.program, self.machine = task.program(), bench.device.machine
        self.explorer = Search(
            *space_and_model(self.program, task, bench.device),
            plan.seed,
            history.seeds,
            history.training,
            None if plan.start is None else self._resolve(plan.start),
            guidance,
        )
        self.costs = {trial.source_digest: trial.cost for trial in history.earlier + history.own}
        self.trials_done = len(history.own)
        self.leaders: list[Built] = []  # fastest first
        self.lag = 0.0  # from the last batch's last candidate to its last result
        self.last_error: str | None = None
        self.baseline: Built | None = None
        self.has_begun = False

    def given(self, schedule: list[Step] | str) -> Outcome:
        for attempt, result in self._measure([self._attempt(Proposal(self._resolve(schedule)))]):
            if self.history.own:  # a resumed job has counted it already
                self._admit(attempt, result)
            else:
                self._record(attempt, result)
        return self._final("single", None, _SHORTEST_FINAL)

    def guess(self) -> Outcome:
        """The cost model's first choice. Should it fail, a slower kernel is better than none."""
        attempts = self._legal(chain(self.explorer.first_choices(), self._default()))
        while not self.leaders and (results := list(self._measure(islice(attempts, 1)))):
            self._admit(*results[0])
        return self._final("single", None, _SHORTEST_FINAL)

    def search(self) -> Outcome:
        stopped = self._explore()
        seconds = min(max(_FINAL_SHARE * (monotonic() - self.started), _SHORTEST_FINAL), _LONGEST_FINAL)
        return self._final(stopped, self.baseline, seconds)

    def take_turn(self, trials: int, seconds: float | None, incumbent: Built) -> Outcome:
        """Search on for so many more. There is a final, and so a best, only if a newcomer might win it."""
        self.started, self.plan = monotonic(), replace(self.plan, trials=self.trials_done + trials, seconds=seconds)
        self.history, before = replace(self.history, incumbent=incumbent), self.leaders[:_TURN_FINALISTS]
        stopped = self._explore()
        self.leaders = self.leaders[:_TURN_FINALISTS]
        if self.leaders == before:
            return Outcome(None, False, None, stopped)
        return self._final(stopped, self.baseline, _TURN_FINAL)

    def _explore(self) -> str:
        """Gives the reason why it stopped."""
        if not self.has_begun:
            for trial in self.history.earlier + self.history.own:
                self.explorer.tell(trial, trial.cost)
            self.explorer.renew_patience()
            self.baseline, self.has_begun = self._open(), True
            self._rebuild_leaders()
        barren = 0
        while not (stopped := self._reason_to_stop(barren)):
            before, left = self.trials_done, inf if self.plan.trials is None else self.plan.trials - self.trials_done
            # The first batches are small, so that a short job learns something early.
            size = self.bench.width * min(_BATCH, 1 + (self.trials_done + 1) // 3)
            attempts = self._new_attempts(int(min(left, size)))
            for attempt, result in self._measure(
                attempts, self.leaders[0].cost.value if self.leaders else None, self._must_stop
            ):
                self._record(attempt, result)
            barren = 0 if self.trials_done > before else barren + 1
        return stopped

    def _reason_to_stop(self, barren: int) -> str | None:
        reasons = {
            "cancelled": self.observer.cancelled(),
            "trials": self.plan.trials is not None and self.trials_done >= self.plan.trials,
            "seconds": self._seconds_left() <= self.lag / 2,
            "exhausted": barren >= _BARREN_ROUNDS,
            "converged": self.explorer.has_converged,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _seconds_left(self) -> float:
        """The final's share of the budget is kept back for it."""
        seconds = inf if self.plan.seconds is None else self.plan.seconds
        return seconds - min(_FINAL_SHARE * seconds, _LONGEST_FINAL) - (monotonic() - self.started)

    def _must_stop(self) -> bool:
        return self._seconds_left() <= 0 or self.observer.cancelled()

    def _resolve(self, schedule: list[Step] | str) -> list[Step]:
        return compiler.resolve_schedule(self.program, schedule, self.task.target, self.task.rewrites)

    def _attempt(self, proposal: Proposal) -> _Attempt:
        code = compiler.generate(self.program, proposal.schedule, self.machine, self.task.threads)
        return _Attempt(proposal, Candidate(proposal.schedule, code), source_digest(code))

    def _legal(self, proposals: Iterable[Proposal]) -> Iterator[_Attempt]:
        """Leaves out any that is past a limit on size, or is a variation that its later steps do not fit."""
        for proposal in proposals:
            with suppress(ScheduleError):
                yield self._attempt(proposal)

    def _default(self) -> Iterator[Proposal]:
        yield Proposal(self._resolve("injective"))

    def _measure(
        self, attempts: Iterable[_Attempt], to_beat: float | None = None, stop: Callable[[], bool] | None = None
    ) -> Iterator[tuple[_Attempt, Measurement]]:
        """Unless told otherwise, only cancellation stops it."""
        taken: list[tuple[_Attempt, float]] = []

        def candidates() -> Iterator[Candidate]:
            for attempt in attempts:
                taken.append((attempt, monotonic()))
                yield attempt.candidate

        for position, result in self.bench.measure(self.task, candidates(), to_beat, stop or self.observer.cancelled):
            yield taken[position][0], result
        if taken and stop:
            self.lag = monotonic() - taken[-1][1]

    def _new_attempts(self, count: int) -> Iterator[_Attempt]:
        """While there is time to measure them. Different choices can end in one source, which is measured once."""
        digests = set()
        for attempt in self._legal(self.explorer.ask(count)):
            if attempt.digest in self.costs:
                self.explorer.tell(attempt.proposal, self.costs[attempt.digest])
            elif attempt.digest not in digests:
                digests.add(attempt.digest)
                yield attempt
            if self._seconds_left() <= self.lag or self.observer.cancelled():
                return

    def _open(self) -> Built | None:
        """Gives the baseline. It and the first trial run to their end, so the shortest job has a good kernel."""
        default = list(self._legal(self._default()))
        for attempt in default:
            self.costs[attempt.digest] = None  # so that no trial repeats it
        first = self._new_attempts(1) if not self.trials_done else iter(())  # it is chosen while the baseline builds
        baseline = None
        for attempt, result in self._measure(chain(default, first)):
            if attempt not in default:
                self._record(attempt, result)
            elif baseline := self._admit(attempt, result):
                self.costs[attempt.digest] = baseline.cost
                self.observer.on_baseline(baseline.cost, baseline)
        return baseline

    def _rebuild_leaders(self) -> None:
        """A resumed job has its best trials' schedules, but not their binaries."""
        best = sorted((trial.cost.value, n) for n, trial in enumerate(self.history.own) if trial.cost)[:2]
        for attempt, result in (
            self._measure(self._legal(Proposal(self.history.own[n].schedule) for _, n in best)) if best else ()
        ):
            self._admit(attempt, result)

    def _admit(self, attempt: _Attempt, result: Measurement) -> Built | None:
        if result.cost is None or result.bundle is None:
            self.last_error = f"{result.state.value.replace('_', ' ')}: {result.error}"
            return None
        built = Built(attempt.proposal.schedule, result.cost, result.bundle)
        self.leaders = sorted([*self.leaders, built], key=lambda leader: leader.cost.value)[:_FINALISTS]
        return built

    def _record(self, attempt: _Attempt, result: Measurement) -> None:
        proposal, built = attempt.proposal, self._admit(attempt, result)
        self.trials_done += 1
        self.costs[attempt.digest] = result.cost
        self.explorer.tell(proposal, result.cost)
        trial = Trial(
            proposal.schedule,
            attempt.digest,
            result.state,
            result.cost,
            result.error,
            proposal.predicted,
            proposal.choices,
            proposal.features,
        )
        self.observer.on_trial(trial, built if built and built is self.leaders[0] else None)

    def _final(self, stopped: str, baseline: Built | None, seconds: float) -> Outcome:
        def retime(bundles: list[bytes], allowance: float) -> list[Cost | None]:
            if TARGETS[self.task.target].counts_exactly:
                known = {built.bundle: built.cost for built in (*self.leaders, baseline, incumbent) if built}
                return [known[bundle] for bundle in bundles]
            return self.bench.compare(self.task, bundles, allowance, self.observer.cancelled)

        incumbent, outcome = self.history.incumbent, None
        if self.leaders and not self.observer.cancelled():
            outcome = hold_final(self.leaders, baseline, incumbent, retime, seconds, stopped)
        if self.observer.cancelled():
            best = next(iter(self.leaders), None)
            return Outcome(best, bool(best and not incumbent), baseline.cost if baseline else None, "cancelled")
        return outcome or Outcome(
            None, False, None, stopped, f"no candidate passed its check; the last: {self.last_error}"
        )
