"""The search for a kernel whose sizes vary. Regions of the range search by turns, and their best become its cases.

A region's trial is checked at one size only. So the job's leaders, which are all that it offers, are kernels for the
whole range that have passed the full check.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from math import exp, log

from compiler.errors import ScheduleError
from compiler.lower.packing import packing_digest
from compiler.narrowing import narrowed
from compiler.ranges import Box
from compiler.schedule import apply_schedule
from compiler.schedule.cases import WHEN, Case, joined
from compiler.targets import TARGETS
from tilewright.bundle import Bundle
from tuner.building.linking import unbundled
from tuner.cells import Cell, cells_of, likely_sizes, octaves, whole_range
from tuner.jobs.first_choices import source_digest
from tuner.jobs.regions import Region, Reports
from tuner.jobs.searching import KernelJob
from tuner.processes.clock import monotonic
from tuner.records import Built, Cost, Outcome, Step, Trial
from tuner.search import Proposal
from tuner.search.crossings import MOST_CASES, Cases, Contender, best_cases, log_costs
from tuner.search.shared_packing import SharedPacking

_OCTAVES_A_REGION, _MOST_REGIONS = 2.3, 6
_TRIALS_BEFORE_PACKING = 6  # in the region of the greatest sizes, whose best then decides how all pack their weights
_SHORTLISTS = 2  # the best cases, and the best without those, are timed again before the choice is made
_RETIMING_SECONDS = 1.5
_WORTH_BUILDING = 0.01  # the share of the best kernel's cost that new cases must save
_MOST_FOR_SETTLING = 0.4  # of the budget


class RangedJob(KernelJob):
    _check_seconds = 3.0  # of the full check, as last seen
    _trial_seconds = 1.0  # of late
    _baseline_cost: Cost | None = None

    @cached_property
    def _whole(self) -> Box:
        return whole_range(self.program)

    @cached_property
    def _cells(self) -> list[Cell]:
        return cells_of(self._whole, likely_sizes(self._whole, self.task.params))

    @cached_property
    def _most_cases(self) -> int:
        return MOST_CASES if TARGETS[self.task.target].has_cases else 1

    @cached_property
    def _regions(self) -> list[Region]:
        """That of the greatest sizes comes first, and its schedules serve the whole range."""
        count = max(min(round(octaves(self._whole) / _OCTAVES_A_REGION), _MOST_REGIONS, self._most_cases), 1)
        parts = cells_of(self._whole, likely_sizes(self._whole, self.task.params), min(count, len(self._cells)))
        return [Region(self, part.box, self._cells, Reports(self._count, self._must_stop)) for part in parts[::-1]]

    @cached_property
    def _designs(self) -> dict[str, Trial]:
        """The best trial in each region, by its box."""
        return {}

    @cached_property
    def _known(self) -> dict[bytes, Contender]:
        return {}

    def _explore(self) -> str:
        if not self.has_begun:
            self._begin()
        while not (stopped := self._reason_to_stop()):
            region, start, before = self._next_region(), monotonic(), self.trials_done
            region.begin(list(self._designs.values())[::-1])
            count = region.pace.batch(
                self.bench.width, region.trials_done + 1, self._seconds_left() / len(self._regions)
            )
            count = min(count, self.bench.width * (1 + (region.trials_done >= _TRIALS_BEFORE_PACKING)))
            region.try_to_beat(int(min(self._trials_left(), count)), [each.built for each in self._contenders()])
            self.pace = region.pace
            if self.trials_done > before:
                self._trial_seconds += ((monotonic() - start) / (self.trials_done - before) - self._trial_seconds) / 3
        if not self.observer.cancelled():
            self._settle()
        return stopped

    def _begin(self) -> None:
        """A job that has no stored kernel to fall back on first makes one, with one schedule for all sizes."""
        self.has_begun, top = True, self._regions[0]
        if stored := self.history.incumbent:
            top.costs[source_digest(unbundled(stored.bundle).code)] = top.cost_of(stored.cost)
        if not stored or not self.is_sliced:
            self._measure_plain_schedule()
            start = monotonic()
            for lowered, result in self._measure(self._new_batch(1) if not self.trials_done else ()):
                self._record(lowered, result)
                self._check_seconds = (monotonic() - start) / 2  # the rest went on references, which are kept
        for region in self._regions:
            if _trials_of(region):  # its best so far may become a case, even if it gets no further trial
                region.begin([])
        if not self.leaders:
            self._rebuild_leaders([trial for trial in self.history.own if trial.box is None])
        for leader in self.leaders:
            top.costs[source_digest(unbundled(leader.bundle).code)] = top.cost_of(leader.cost)
        if self.start and not _has_cases(self.start):
            top.start = self.start

    def _measure_plain_schedule(self) -> None:
        """The baseline is slow, so it gets a trial's check. It is offered only as a case, after the full one."""
        if (built := self._regions[0].measure_default()) and len(built.cost.curve) == len(self._cells):
            self._baseline_cost = replace(built.cost, value=exp(self._log_cost(built)))
            self.observer.on_baseline(self._baseline_cost, None)

    def _final(self, stopped: str, baseline: Built | None, seconds: float) -> Outcome:
        return replace(super()._final(stopped, None, min(seconds, _RETIMING_SECONDS)), baseline=self._baseline_cost)

    def _count(self, trial: Trial) -> None:
        self.trials_done += 1
        best = self._designs.get(str(trial.box))
        if trial.cost and trial.choices and not (best and best.cost and best.cost.value <= trial.cost.value):
            self._designs[str(trial.box)] = trial
        self.observer.on_trial(trial, None)

    def spent(self) -> str | None:
        reasons = [region.has_begun and region.spent() for region in self._regions]
        return str(reasons[0]) if all(reasons) else None

    def _seconds_left(self) -> float:
        """Time is kept back for building the cases as one kernel, and for its check."""
        settling = _RETIMING_SECONDS + self._check_seconds + len(self._regions) * self._trial_seconds
        return super()._seconds_left() - min(settling, _MOST_FOR_SETTLING * (self.plan.seconds or settling))

    def _next_region(self) -> Region:
        """Each gets trials in proportion to its weight, once the packing is settled."""
        top = self._regions[0]
        if not top.packing:
            quota = min(_TRIALS_BEFORE_PACKING, (self.trials_done + self._trials_left()) / len(self._regions))
            is_hurried = self._seconds_left() < len(self._regions) * self.bench.width * self._trial_seconds
            if _trials_of(top) < quota and not is_hurried and not (top.has_begun and top.spent()):
                return top
            self._share_packing()
        open_regions = [region for region in self._regions if not (region.has_begun and region.spent())]
        return min(open_regions, key=lambda region: (_trials_of(region) > 0, (_trials_of(region) + 1) / region.weight))

    def _share_packing(self) -> None:
        top = self._regions[0]
        costs = ((top.cost_of(each.built.cost), each.built) for each in self._contenders() if each.box == self._whole)
        ranked = sorted(((cost.value, built) for cost, built in costs if cost), key=lambda pair: pair[0])
        packing = SharedPacking(self.program, ranked[0][1].schedule if ranked else [])
        for region in self._regions:
            region.packing = packing

    def _contenders(self) -> list[Contender]:
        wholes = [
            built for built in (*self.leaders, self.history.incumbent) if built and not _has_cases(built.schedule)
        ]
        pairs = [(built, self._whole) for built in wholes]
        pairs += [(built, region.box) for region in self._regions for built in region.leaders]
        for built, box in pairs:
            with suppress(ScheduleError):  # a stored kernel's steps may use other names
                if built.bundle not in self._known:
                    packing = packing_digest(apply_schedule(narrowed(self.program, box), built.schedule))
                    size = Bundle.read(built.bundle).manifest.packed_bytes
                    self._known[built.bundle] = Contender(built, box, packing, size)
        return list(dict.fromkeys(self._known[built.bundle] for built, _ in pairs if built.bundle in self._known))

    def _settle(self) -> None:
        """Choose the cases, and build and check them as one kernel. If that fails, try the best lone schedule."""
        rivals = [built for built in (*self.leaders[:1], self.history.incumbent) if built]
        rivals = rivals if self.leaders or self.is_sliced else []  # a whole job must end with a kernel of its own
        shortlist = [each for cases in self._shortlists() for _, each in cases.parts]
        timed = self._timed_again([*(each.built for each in shortlist), *rivals])
        contenders = [replace(each, built=timed[each.built.bundle]) for each in shortlist if each.built.bundle in timed]
        to_beat = min((self._log_cost(timed[built.bundle]) for built in rivals if built.bundle in timed), default=None)
        for most in dict.fromkeys((self._most_cases, 1)):
            cases = best_cases(contenders, self._cells, most) if contenders else None
            if not cases or (to_beat is not None and cases.log_cost > to_beat + log(1 - _WORTH_BUILDING)):
                return
            for lowered, result in self._measure(self._legal([Proposal(self._schedule_of(cases))])):
                if self._admit(lowered, result):
                    return
                self._record(lowered, result)  # so that the fault is on record

    def _shortlists(self) -> Iterator[Cases]:
        left = self._contenders()
        for _ in range(_SHORTLISTS):
            if cases := left and best_cases(left, self._cells, self._most_cases):
                yield cases
                left = [each for each in left if all(each is not taken for _, taken in cases.parts)]

    def _timed_again(self, kernels: Sequence[Built]) -> dict[bytes, Built]:
        """Trials were timed minutes apart, and those that look best were partly lucky."""
        distinct = {built.bundle: built for built in kernels}
        if not kernels or kernels[0].cost.is_exact:
            return distinct
        costs = self.bench.compare(self.task, list(distinct), _RETIMING_SECONDS, self.observer.cancelled)
        return {b.bundle: replace(b, cost=cost) for b, cost in zip(distinct.values(), costs, strict=True) if cost}

    def _log_cost(self, built: Built) -> float:
        pairs = zip(self._cells, log_costs(built, self._cells), strict=True)
        return sum(cell.probe.weight * cost for cell, cost in pairs)

    def _schedule_of(self, cases: Cases) -> list[Step]:
        def narrower(box: Box) -> Box:
            return {name: ends for name, ends in box.items() if ends != self._whole[name]}

        return joined([Case(narrower(box), each.built.schedule) for box, each in cases.parts])


def _has_cases(steps: list[Step]) -> bool:
    return any(step["op"] == WHEN for step in steps)


def _trials_of(region: Region) -> int:
    return region.trials_done + len(region.history.earlier)
