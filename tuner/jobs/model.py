"""A model's job: build a first kernel for each definition, search slice by slice, and link and check the whole."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Protocol

from compiler.network import Alternative, Call, Network
from tuner.building.linking import linked, unbundled
from tuner.jobs.budget import Part, least_seconds, next_slice, parts_of
from tuner.jobs.choosers import Choosers, as_made
from tuner.jobs.first_choices import Lowered
from tuner.jobs.kernel import KernelJob, few_collections, job_for
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.measure.bench import Bench
from tuner.processes.clock import monotonic
from tuner.records import UNTIMED, Built, Cost, History, KernelTask, ModelTask, Outcome, Plan, Trial
from tuner.reference import UncheckableError

_PREPARED_AT_ONCE = 48  # kernels; the bench keeps the references of only so many
_KEPT_SEARCHES = 32  # stay in memory between their slices; any other is set up again from its stored trials
_WORTH_LINKING = 0.95  # link again during the search only once the kernels' total time is below this share of the last
_LINKING_SHARE = 0.04  # and only so often that those links take at most this share of the job's time
_LAST_LINK = 1.25  # the search stops early by this many times the latest link's seconds, to leave room for the last
_RESTRUCTURING_SHARE = 0.4  # of the time that is left after the first link
_MOST_ALTERNATIVES, _TRIALS_FOR_RESTRUCTURING = 12, 24
_WORTH_A_RACE = 1.1  # times the cost of the kernels that an alternative replaces, which were timed a while before
_RACE_SECONDS = 1.5  # to time a new model beside the one that is kept
_WORTH_RELINKING = 0.005  # of the model's time, to be won by taking back the kernels that lost in it
_WITHOUT_REFERENCES = 0.5  # of the first link's time, if sizes vary: the rest works out what to expect at each size


class Ledger(Protocol):
    """Where the job stores what a later attempt would need. `part` is a kernel's position in the network."""

    def use(self, kernels: list[KernelTask]) -> None:
        """From now on, positions are those in this list."""

    def history(self, part: int) -> History: ...

    def best(self, part: int) -> tuple[int, Built] | None:
        """The stored best, with its id."""

    def store(self, part: int, found: Built, beat_incumbent: bool) -> None: ...

    def on_trial(self, part: int, trial: Trial, parts: list[Part]) -> None: ...

    def on_progress(self, parts: list[Part]) -> None: ...

    def on_linked(self, model: Built) -> None: ...

    def cancelled(self) -> bool: ...


class _Failed(Exception):
    pass


def run_model_job(
    task: ModelTask,
    network: Network,
    plan: Plan,
    bench: Bench,
    ledger: Ledger,
    parts: list[Part],
    seconds_used: float = 0,
) -> Outcome:
    """`parts` are as an earlier attempt left them, or new."""
    try:
        with few_collections():
            return _ModelJob(task, network, plan, bench, ledger, parts, monotonic() - seconds_used).run()
    except (_Failed, UncheckableError) as error:
        return Outcome(None, False, None, "cancelled" if ledger.cancelled() else "single", str(error))


@dataclass
class _ModelJob:
    task: ModelTask
    network: Network
    plan: Plan
    bench: Bench
    ledger: Ledger
    parts: list[Part]
    started: float
    link_seconds: float = 0.0

    def run(self) -> Outcome:
        self.chosen: dict[int, tuple[int, Built]] = {}  # each kernel for the next link, with its id
        self.kept: dict[int, tuple[int, Built]] = {}  # those of `self.model`
        self.losers: set[int] = set()  # the ids of kernels that won alone, and lost in the model
        self.searches: dict[int, KernelJob] = {}  # the latest comes last
        whole, names = self.network, {part.name for part in self.parts}
        taken = [each for each in whole.alternatives if names >= {_name(whole, call) for call in each.values() if call}]
        is_new = names == set(whole.taking().definitions) and not any(part.trials for part in self.parts)
        self._use(whole.taking(() if is_new else _compatible(taken)))
        with closing(Choosers(self.bench.device, self.plan.seed)) as choosers:
            for start in range(0, len(self.parts), _PREPARED_AT_ONCE):
                self._begin_all(range(len(self.parts))[start : start + _PREPARED_AT_ONCE], choosers)
            self._link()
            self.link_seconds = self.link_seconds * (_WITHOUT_REFERENCES if whole.sizes else 1) + _RACE_SECONDS
            if is_new and whole.alternatives and (self.plan.trials or inf) >= _TRIALS_FOR_RESTRUCTURING:
                self._restructure(whole, choosers)
        if self.plan.trials == 0:
            return Outcome(self.model, False, None, "single")
        while not (stopped := self._search_slice()):
            is_due = (monotonic() - self.linked_at) * _LINKING_SHARE > self.link_seconds
            if is_due and self._total() < _WORTH_LINKING * self.linked_total:
                self._link()  # so that a job that is cancelled has a recent model to give
        if self._changed() and self._link() > _WORTH_RELINKING and self._seconds_left() > self.link_seconds / 2:
            self._link()
        for number in self._changed():
            self._choose(number, *self.kept[number])
        self.ledger.on_progress(self.parts)
        return Outcome(self.model, False, None, stopped)

    def _use(self, network: Network) -> None:
        """Carry over what is known of each kernel that the network shares with the last."""
        old = {part.name: number for number, part in enumerate(self.parts)}
        numbers = {new: old[name] for new, name in enumerate(network.definitions) if name in old}
        self.parts = [
            replace(self.parts[numbers[n]], uses=part.uses) if n in numbers else part
            for n, part in enumerate(parts_of(network))
        ]
        self.chosen, self.kept = (
            {new: known[number] for new, number in numbers.items() if number in known}
            for known in (self.chosen, self.kept)
        )
        self.network, self.tasks = network, kernel_tasks(self.task, network, self.bench.device)
        self.ledger.use(self.tasks)

    def _restructure(self, whole: Network, choosers: Choosers) -> None:
        """Try other fusions and layouts: first alone, then in the model, and then again those that won there."""
        deadline = monotonic() + _RESTRUCTURING_SHARE * self._seconds_left() - 2 * self.link_seconds
        taken: list[Alternative] = []
        self._use(whole)
        for alternative in whole.alternatives[:_MOST_ALTERNATIVES]:
            new_kernels = {call.kernel for call in alternative.values() if call} - self.chosen.keys()
            if monotonic() < deadline and alternative in _compatible([*taken, alternative]):
                with suppress(_Failed, UncheckableError):
                    self._begin_all(sorted(new_kernels), choosers)
                    alone = {part.name: part.cost or 0 for part in self.parts}
                    taken += [alternative] * (_ratio(whole, alternative, alone, alone) < _WORTH_A_RACE)
        everything, usual = (self.parts, self.chosen, self.kept), whole.taking()
        for is_last in False, True:
            if taken:
                self._use(whole.taking(taken))
                old, new = self._race(model := self._checked_model())
                times = _seconds_a_call(usual, old), _seconds_a_call(self.network, new)
                won = [alternative for alternative in taken if _ratio(whole, alternative, *times) < 1]
                if new.value < old.value and (is_last or won == taken):
                    return self._keep(model, new)
                taken = won if won != taken else []
                self.parts, self.chosen, self.kept = everything
        self._use(usual)
        self.ledger.on_progress(self.parts)

    def _changed(self) -> list[int]:
        return [number for number, (kernel_id, _) in self.chosen.items() if kernel_id != self.kept[number][0]]

    def _seconds_left(self) -> float:
        return (self.plan.seconds or inf) - (monotonic() - self.started)

    def _total(self) -> float:
        return sum(part.uses * (part.cost or 0) for part in self.parts)

    def _begin_all(self, numbers: Sequence[int], choosers: Choosers) -> None:
        """Kernels are chosen and built side by side, and then checked and timed one at a time."""
        histories = {number: self.ledger.history(number) for number in numbers}
        wanted = {n: (self.tasks[n], history.seeds) for n, history in histories.items() if not history.incumbent}
        choices = choosers.choose(wanted)
        self.bench.prepare(
            ((self.tasks[n], each.candidate) for n, each in as_made(choices, self.ledger.cancelled)),
            self.ledger.cancelled,
        )
        chosen = dict(as_made(choices, self.ledger.cancelled))
        for number, history in histories.items():
            self._begin(number, history, chosen.get(number))

    def _begin(self, number: int, history: History, choice: Lowered | None) -> None:
        """Give a kernel its first code: the stored best, or else the cost model's first choice."""
        part = self.parts[number]
        if part.first is None:
            floor = least_seconds(self.tasks[number], self.bench.device)
            known = len(history.earlier)
            self.parts[number] = replace(part, floor=floor, reused=bool(history.incumbent), known_trials=known)
        if history.incumbent:
            self._adopt_stored_best(number, "finished" if part.state == "finished" else "ready")
        else:
            job = KernelJob(self.tasks[number], self.plan, self.bench, history, _Watcher(self, number))
            self._tune(number, lambda: job.guess(choice))

    def _search_slice(self) -> str | None:
        """Spend one slice of the budget, or give the reason to stop."""
        if isinstance(chosen := next_slice(self.parts, self.plan.trials), str):
            return chosen
        seconds = self._seconds_left() - _LAST_LINK * self.link_seconds
        if seconds <= 0:
            return "seconds"
        number, trials = chosen
        search = self.searches.pop(number, None) or job_for(self.tasks[number])(
            self.tasks[number], self.plan, self.bench, self.ledger.history(number), _Watcher(self, number)
        )
        self.searches = dict([*self.searches.items(), (number, search)][-_KEPT_SEARCHES:])
        outcome = self._tune(number, lambda: search.search_slice(trials, seconds, self._stored(number)[1]))
        return "seconds" if outcome.stopped == "seconds" else None

    def _tune(self, number: int, run: Callable[[], Outcome]) -> Outcome:
        start, self.parts[number] = monotonic(), replace(self.parts[number], state="tuning")
        self.ledger.on_progress(self.parts)
        outcome, part = run(), self.parts[number]
        if self.ledger.cancelled() or not (outcome.best or number in self.chosen):
            raise _Failed(f"kernel {part.name}: {outcome.error}")
        if outcome.best:
            self.ledger.store(number, outcome.best, outcome.beat_incumbent)
        self.parts[number] = replace(part, seconds=part.seconds + monotonic() - start)
        self._adopt_stored_best(number, "finished" if outcome.stopped in ("exhausted", "converged") else "ready")
        return outcome

    def _stored(self, number: int) -> tuple[int, Built]:
        stored = self.ledger.best(number)
        assert stored, "a key's best is only ever replaced"
        return stored

    def _adopt_stored_best(self, number: int, state: str) -> None:
        self.parts[number], (kernel_id, best) = replace(self.parts[number], state=state), self._stored(number)
        if kernel_id not in self.losers:
            self._choose(number, kernel_id, best)
        self.ledger.on_progress(self.parts)

    def _choose(self, number: int, kernel_id: int, built: Built) -> None:
        self.chosen[number], part, cost = (
            (kernel_id, built),
            self.parts[number],
            None if built.cost == UNTIMED else built.cost.value,
        )
        self.parts[number] = replace(part, kernel_id=kernel_id, cost=cost, first=part.first or cost)

    def _link(self) -> float:
        """Keep the model of the chosen kernels if it beats the last one, and take back those that lost in it.

        Gives the share of the kept model's time that linking again would save.
        """
        start, model, before = monotonic(), self._checked_model(), self.kept
        old, new = self._race(model) if before else (model.cost, model.cost)
        lost = [number for number in self._changed() if new.parts[number] > old.parts[number]] if before else []
        if new.value <= old.value:
            self._keep(model, new)
        for number in lost:
            self.losers.add(self.chosen[number][0])
            self._choose(number, *before[number])
        self.linked_total, self.linked_at = self._total(), monotonic()
        self.link_seconds = self.linked_at - start
        return sum(abs(new.parts[number] - old.parts[number]) for number in self._changed()) / (old.value or 1)

    def _keep(self, model: Built, cost: Cost) -> None:
        self.model, self.kept = replace(model, cost=cost), dict(self.chosen)
        for number, time in enumerate(cost.parts):
            self.parts[number] = replace(self.parts[number], in_model=time)
        self.linked_total = self._total()
        self.ledger.on_linked(self.model)
        self.ledger.on_progress(self.parts)

    def _checked_model(self) -> Built:
        kernels = [unbundled(self.chosen[number][1].bundle) for number in range(len(self.parts))]
        weights = self.task.weights.sha256, self.task.weights.size
        candidate = linked(self.network, weights, kernels, self.bench.device.machine, self.task.threads)
        task = replace(self.task, source=self.network.text())
        results = [result for _, result in self.bench.measure(task, [candidate], None, self.ledger.cancelled)]
        if not results or results[0].cost is None or results[0].bundle is None:
            cause = f"{results[0].state.replace('_', ' ')}: {results[0].error}" if results else "cancelled"
            raise _Failed(f"the whole model failed its check; {cause}")
        return Built(candidate.schedule, results[0].cost, results[0].bundle)

    def _race(self, model: Built) -> tuple[Cost, Cost]:
        """The costs of the kept model and of this one."""
        old, new = self.bench.compare(
            self.task, [self.model.bundle, model.bundle], _RACE_SECONDS, self.ledger.cancelled
        )
        if not (old and new):
            raise _Failed("the whole model failed when it was timed again")
        return old, new


def _name(network: Network, call: Call) -> str:
    return [*network.definitions][call.kernel]


def _seconds_a_call(network: Network, cost: Cost) -> dict[str, float]:
    return {name: cost.parts[number] / network.uses(number) for number, name in enumerate(network.definitions)}


def _ratio(network: Network, alternative: Alternative, old: dict[str, float], new: dict[str, float]) -> float:
    """The time of its calls over that of those which it replaces, from each kernel's seconds a call."""
    after = sum(new[_name(network, call)] for call in alternative.values() if call)
    return after / sum(old[_name(network, network.calls[step])] for step in alternative)


def _compatible(alternatives: list[Alternative]) -> list[Alternative]:
    """Leaves out each that changes a call which an earlier one has changed."""
    kept: list[Alternative] = []
    for alternative in alternatives:
        kept += [alternative] if all(other.keys().isdisjoint(alternative) for other in kept) else []
    return kept


@dataclass
class _Watcher:
    job: _ModelJob
    number: int

    def on_baseline(self, cost: Cost, built: Built | None) -> None:
        pass

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        parts, part = self.job.parts, self.job.parts[self.number]
        parts[self.number] = replace(part, trials=part.trials + 1, known_trials=part.known_trials + 1)
        self.job.ledger.on_trial(self.number, trial, parts)

    def cancelled(self) -> bool:
        return self.job.ledger.cancelled()
