"""The search for one kernel: the baseline, batches of trials, and a final in which the best are timed side by side."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from math import inf
from typing import Protocol

import compiler
from compiler.errors import ScheduleError
from tuner.building.linking import unbundled
from tuner.jobs.final import hold_final
from tuner.jobs.first_choices import Lowered, first_choices, source_digest
from tuner.jobs.pace import Pace
from tuner.measure.bench import Bench
from tuner.processes.clock import monotonic
from tuner.processes.stopping import Stop
from tuner.records import (
    Built,
    Candidate,
    Cost,
    History,
    KernelTask,
    Measurement,
    Outcome,
    Plan,
    Step,
    Trial,
)
from tuner.search import Guidance, Proposal, Search
from tuner.targets.table import space_and_model

_FINALISTS = 8
_EMPTY_BATCHES = 12  # batches in a row with no new source, after which the space counts as exhausted
_FINAL_SHARE, _SHORTEST_FINAL, _LONGEST_FINAL = 0.06, 0.25, 3.0
_SLICE_FINALISTS, _SLICE_FINAL_SECONDS = 2, 0.4  # for the shorter final after one slice of a model's budget


class Observer(Protocol):
    def on_baseline(self, cost: Cost, built: Built | None) -> None:
        """`built` is given if it has passed the full check."""

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        """`built` is given when the trial is the job's best so far."""

    def cancelled(self) -> bool: ...


class KernelJob:
    """The state of one kernel's search. A model's job keeps one for each kernel, and continues it slice by slice."""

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
        self.guidance, self.start = guidance, None if plan.start is None else self._resolve(plan.start)
        self.costs = {trial.source_digest: trial.cost for trial in history.earlier + history.own}
        self.trials_done = len(history.own)
        self.leaders: list[Built] = []  # fastest first
        self.pace = Pace()
        self.last_error: str | None = None
        self.baseline: Built | None = None
        self.has_begun = self.is_sliced = False
        self.empty_batches = 0  # in a row

    @cached_property
    def explorer(self) -> Search:
        seeds, training = self.history.seeds, self.history.training
        space, model = space_and_model(self.program, self.task, self.bench.device)
        return Search(space, model, self.plan.seed, seeds, training, self.start, self.guidance)

    def given(self, schedule: list[Step] | str) -> Outcome:
        for lowered, result in self._measure([self._lower(Proposal(self._resolve(schedule)))]):
            if self.history.own:  # a resumed job has counted it already
                self._admit(lowered, result)
            else:
                self._record(lowered, result)
        return self._final("single", None, _SHORTEST_FINAL)

    def guess(self, first: Lowered | None = None) -> Outcome:
        """Build the cost model's first choice. If it fails its check, try the next, and then the default schedule.

        `first` is that choice, if it has been made already.
        """
        choices = first_choices(self.task, self.bench.device, self.plan.seed, self.history.seeds)
        stored_source = self.history.incumbent and unbundled(self.history.incumbent.bundle).code.source
        for lowered in chain([first], islice(choices, 1, None)) if first else choices:
            if lowered.candidate.code.source == stored_source:
                return Outcome(None, False, None, "single")
            for result in self._measure([lowered]):
                self._admit(*result)
            if self.leaders or self.observer.cancelled():
                break
        return self._final("single", None, _SHORTEST_FINAL)

    def search(self) -> Outcome:
        stopped = self._explore()
        seconds = min(max(_FINAL_SHARE * (monotonic() - self.started), _SHORTEST_FINAL), _LONGEST_FINAL)
        return self._final(stopped, self.baseline, seconds)

    def search_slice(self, trials: int, seconds: float | None, incumbent: Built) -> Outcome:
        """Continue the search for `trials` more. The outcome has a best only if the slice found a new leader."""
        self.started, self.plan = monotonic(), replace(self.plan, trials=self.trials_done + trials, seconds=seconds)
        self.is_sliced = True
        self.history, before = replace(self.history, incumbent=incumbent), self.leaders[:_SLICE_FINALISTS]
        stopped = self._explore()
        self.leaders = self.leaders[:_SLICE_FINALISTS]
        if self.leaders == before:
            return Outcome(None, False, None, stopped)
        return self._final(stopped, self.baseline, _SLICE_FINAL_SECONDS)

    def _explore(self) -> str:
        """Measure batches of candidates until there is a reason to stop, and give that reason."""
        if not self.has_begun:
            self._recall()
            self.baseline, self.has_begun = self._measure_baseline(), True
            self._rebuild_leaders(self.history.own)
        self.empty_batches = 0
        while not (stopped := self._reason_to_stop()):
            count = self.pace.batch(self.bench.width, self.trials_done, self._seconds_left())
            self.try_batch(int(min(self._trials_left(), count)))
        return stopped

    def _recall(self) -> None:
        for trial in self.history.earlier + self.history.own:
            self.explorer.tell(trial, trial.cost)
        self.explorer.renew_patience()

    def try_batch(self, count: int) -> None:
        before, to_beat = self.trials_done, self.leaders[0].cost.value if self.leaders else None
        for lowered, result in self._measure(self._new_batch(count), to_beat, self._must_stop):
            self._record(lowered, result)
        self.empty_batches = 0 if self.trials_done > before else self.empty_batches + 1

    def spent(self) -> str | None:
        """Why more trials would find nothing, if that is so."""
        return (
            "exhausted"
            if self.empty_batches >= _EMPTY_BATCHES
            else "converged"
            if self.explorer.has_converged
            else None
        )

    def _trials_left(self) -> float:
        return inf if self.plan.trials is None else self.plan.trials - self.trials_done

    def _reason_to_stop(self) -> str | None:
        reasons = {
            "cancelled": self.observer.cancelled(),
            "trials": self._trials_left() <= 0,
            "seconds": self._seconds_left() <= self.pace.lag(1),
        }
        return next((reason for reason, holds in reasons.items() if holds), None) or self.spent()

    def _seconds_left(self) -> float:
        """The final's share of the budget is kept back for it."""
        seconds = inf if self.plan.seconds is None else self.plan.seconds
        return seconds - min(_FINAL_SHARE * seconds, _LONGEST_FINAL) - (monotonic() - self.started)

    def _must_stop(self) -> bool:
        return self._seconds_left() <= 0 or self.observer.cancelled()

    def _resolve(self, schedule: list[Step] | str) -> list[Step]:
        return compiler.resolve_schedule(self.program, schedule, self.task.target, self.task.rewrites)

    def _lower(self, proposal: Proposal) -> Lowered:
        code = compiler.generate(self.program, proposal.schedule, self.machine, self.task.threads)
        return Lowered(proposal, Candidate(proposal.schedule, code), source_digest(code))

    def _legal(self, proposals: Iterable[Proposal]) -> Iterator[Lowered]:
        """Generate code for each proposal. Skip one that is past a limit on size, or whose steps no longer apply."""
        for proposal in proposals:
            with suppress(ScheduleError):
                yield self._lower(proposal)

    def _default(self) -> Iterator[Proposal]:
        yield Proposal(self._resolve("injective"))

    def _measure(
        self, batch: Iterable[Lowered], to_beat: float | None = None, stop: Stop | None = None
    ) -> Iterator[tuple[Lowered, Measurement]]:
        """Without `stop`, only cancelling the job ends it early."""
        start, taken, handed, answered = monotonic(), list[Lowered](), list[float](), list[float]()

        def candidates() -> Iterator[Candidate]:
            for lowered in batch:
                taken.append(lowered)
                handed.append(monotonic())
                yield lowered.candidate

        for position, result in self.bench.measure(self.task, candidates(), to_beat, stop or self.observer.cancelled):
            answered.append(monotonic())
            yield taken[position], result
        if stop:
            self.pace.note(start, handed, answered)

    def _new_batch(self, count: int) -> Iterator[Lowered]:
        """Up to `count` candidates, while there is time to measure them. A source seen before is not measured again."""
        digests = set()
        for lowered in self._legal(self.explorer.ask(count)):
            if lowered.digest in self.costs:
                self.explorer.tell(lowered.proposal, self.costs[lowered.digest])
            elif lowered.digest not in digests:
                digests.add(lowered.digest)
                yield lowered
            if self._seconds_left() <= self.pace.lag(len(digests) + 1) or self.observer.cancelled():
                return
        if digests and self.trials_done and self._trials_left() > len(digests):
            self.explorer.look_ahead()  # while the bench builds

    def _measure_baseline(self) -> Built | None:
        """Measure the baseline and the first trial whatever the budget, so that the shortest job has a good kernel."""
        default = list(self._legal(self._default()))
        for lowered in default:
            self.costs[lowered.digest] = None  # so that no trial repeats it
        first = self._new_batch(1) if not self.trials_done else iter(())  # it is chosen while the baseline builds
        baseline = None
        for lowered, result in self._measure(chain(default, first)):
            if lowered not in default:
                self._record(lowered, result)
            elif baseline := self._admit(lowered, result):
                self.costs[lowered.digest] = baseline.cost
                self.observer.on_baseline(baseline.cost, baseline)
        return baseline

    def _rebuild_leaders(self, trials: list[Trial]) -> None:
        """A resumed job has its best trials' schedules, but not their binaries."""
        best = sorted((trial.cost.value, n) for n, trial in enumerate(trials) if trial.cost)[:2]
        proposals = [Proposal(trials[n].schedule) for _, n in best]
        for lowered, result in self._measure(self._legal(proposals)) if proposals else ():
            self._admit(lowered, result)

    def _admit(self, lowered: Lowered, result: Measurement) -> Built | None:
        if result.cost is None or result.bundle is None:
            self.last_error = f"{result.state.value.replace('_', ' ')}: {result.error}"
            return None
        built = Built(lowered.proposal.schedule, result.cost, result.bundle)
        self.leaders = sorted([*self.leaders, built], key=lambda leader: leader.cost.value)[:_FINALISTS]
        return built

    def _record(self, lowered: Lowered, result: Measurement) -> None:
        proposal, built = lowered.proposal, self._admit(lowered, result)
        self.trials_done += 1
        self.costs[lowered.digest] = result.cost
        self.explorer.tell(proposal, result.cost)
        trial = Trial(
            proposal.schedule,
            lowered.digest,
            result.state,
            result.cost,
            result.error,
            proposal.predicted,
            proposal.choices,
            proposal.features,
            self.task.box,
        )
        self.observer.on_trial(trial, built if built and built is self.leaders[0] else None)

    def _final(self, stopped: str, baseline: Built | None, seconds: float) -> Outcome:
        def retime(bundles: list[bytes], allowance: float) -> list[Cost | None]:
            if self.leaders[0].cost.is_exact or (stopped == "single" and len(bundles) == 1):  # there is no race
                known = {built.bundle: built.cost for built in (*self.leaders, baseline, incumbent) if built}
                return [known[bundle] for bundle in bundles]
            return self.bench.compare(self.task, bundles, allowance, self.observer.cancelled)

        incumbent, outcome = self.history.incumbent, None
        if self.leaders and not self.observer.cancelled():
            outcome = hold_final(self.leaders, baseline, incumbent, retime, seconds, stopped)
        if self.observer.cancelled():
            best = next(iter(self.leaders), None)
            return Outcome(best, bool(best and not incumbent), baseline.cost if baseline else None, "cancelled")
        error = f"no candidate passed its check; the last: {self.last_error}"
        return outcome or Outcome(None, False, None, stopped, error)
