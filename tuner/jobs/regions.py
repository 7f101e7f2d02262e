"""A region is a part of a range of sizes that has a search of its own.

Its schedules are planned for its greatest sizes, and judged by its own probes. They are built for all smaller sizes
too, and the good ones are timed there, since a timing costs far less than a build.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, log1p

from compiler.ranges import Box
from tuner.cells import Cell, holds, over_probes
from tuner.jobs.first_choices import Lowered
from tuner.jobs.searching import KernelJob
from tuner.records import Built, Cost, History, Plan, Probe, Trial
from tuner.search import Proposal
from tuner.search.shared_packing import SharedPacking


@dataclass
class Reports:
    """The observer of a region, through which it reaches its job."""

    record: Callable[[Trial], None]
    cancelled: Callable[[], bool]

    def on_baseline(self, cost: Cost, built: Built | None) -> None:
        raise AssertionError("only the whole range has a baseline")

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        self.record(trial)


class Region(KernelJob):
    def __init__(self, job: KernelJob, own: Box, cells: Sequence[Cell], reports: Reports) -> None:
        box = {size.name: (size.low, own[size.name][1]) for size in job.program.sizes}
        probes = [cell.probe for cell in cells if holds(box, cell.probe.sizes)]
        self.weight = sum(probe.weight for probe in probes if holds(own, probe.sizes))
        shares = (replace(probe, weight=probe.weight / self.weight * holds(own, probe.sizes)) for probe in probes)
        task, past = replace(job.task, box=box, probes=tuple(shares)), job.history
        own_trials, earlier = ([trial for trial in trials if trial.box == box] for trials in (past.own, past.earlier))
        seeds = sorted(past.seeds, key=lambda seed: _distance(seed.box or {}, own))
        history = History(own_trials, 0.0, earlier, seeds, past.training)
        super().__init__(task, Plan(None, None, job.plan.seed), job.bench, history, reports, job.guidance)
        self.box = box
        self.packing: SharedPacking | None = None

    def begin(self, others: Sequence[Trial]) -> None:
        """`others` are the job's best designs so far, from any region. They seed this one."""
        if not self.has_begun:
            self.history, self.has_begun = replace(self.history, seeds=[*others, *self.history.seeds]), True
            self._recall()
            self._rebuild_leaders(self.history.earlier + self.history.own)

    def measure_default(self) -> Built | None:
        for lowered, result in self._measure(self._legal(self._default())):
            self.costs[lowered.digest] = result.cost
            return self._admit(lowered, result)
        return None

    def try_to_beat(self, count: int, rivals: Sequence[Built]) -> None:
        """A trial is timed at each probe only as long as it has a chance against the best of the rivals there."""

        def best(probe: Probe) -> float | None:
            return min((v for each in rivals for sizes, v in each.cost.curve if sizes == probe.sizes), default=None)

        self.task = replace(self.task, probes=tuple(replace(p, to_beat=best(p)) for p in self.task.probes))
        self.try_batch(count)

    def cost_of(self, whole: Cost) -> Cost | None:
        """What a kernel that was timed over the whole range costs here."""
        found = [(p, value) for p in self.task.probes for sizes, value in whole.curve if sizes == p.sizes]
        if len(found) < len(self.task.probes):
            return None
        return over_probes([probe for probe, _ in found], [Cost(value, whole.unit) for _, value in found])

    def _lower(self, proposal: Proposal) -> Lowered:
        shared = replace(proposal, schedule=self.packing.applied_to(proposal.schedule)) if self.packing else proposal
        return super()._lower(shared)


def _distance(theirs: Box, ours: Box) -> float:
    gaps = (
        max(log1p(max(a[0], 0)) - log1p(max(b[1], 0)), 0)
        for name in theirs.keys() & ours.keys()
        for a, b in ((theirs[name], ours[name]), (ours[name], theirs[name]))
    )
    return sum(gaps) if theirs else inf
