"""A search process. It imports the tuner and starts its bench before any job arrives, then takes one job at a time."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache

from compiler.frontend import einsum_source
from db.database import Database
from db.leases import Lease, LeaseLost
from service import logs
from service.jobs.attempt import Attempt, attempt_job
from service.jobs.fleet_attempt import attempt_fleet
from service.jobs.kernel_attempt import KernelAttempt
from service.jobs.model_attempt import attempt_model
from service.schemas import DEFAULT_TARGET
from service.settings import Settings
from tuner.jobs.kernel import run_job
from tuner.measure import LocalBench
from tuner.measure.bench import Bench
from tuner.records import Built, Cost, History, KernelTask, Plan, Trial
from tuner.targets.cpu.stand_ins import PlayedBench
from tuner.targets.table import open_bench


@contextmanager
def searcher(settings: Settings, warm: bool) -> Iterator[Callable[[Lease], str | None]]:
    """The entry of a search process."""
    logs.configure(settings)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings.database)))

        @cache
        def local_bench(target: str) -> LocalBench:
            return stack.enter_context(open_bench(target, settings.compiler, settings.home))

        if warm and not settings.cluster:
            _warm_up(local_bench(DEFAULT_TARGET))

        def run(attempt: Attempt) -> None:
            if attempt.job.request.get("machines") and not attempt.job.machine:
                attempt_fleet(attempt)
            elif settings.cluster:
                _run_on_cluster(attempt, settings)
            elif attempt.job.machine:
                _run(attempt, PlayedBench(local_bench(attempt.job.target), attempt.device), settings)
            else:
                _run(attempt, local_bench(attempt.job.target), settings)

        yield lambda lease: attempt_job(database, lease, run)


def _run(attempt: Attempt, bench: Bench, settings: Settings) -> None:
    if attempt.job.kind == "model":
        with closing(bench):  # which deletes its samples of the weights; a bench starts again by itself
            attempt_model(attempt, bench)
    else:
        KernelAttempt(attempt, settings.externs).run(bench)


def _warm_up(bench: LocalBench) -> None:
    """One tiny job starts the bench's processes and fills the toolchain's caches."""
    task = KernelTask(einsum_source("ik,kj->ij"), dict.fromkeys("ijk", 16), threads=bench.device.cores)
    with suppress(Exception):  # a real job will meet the same fault, and report it
        run_job(task, Plan(trials=0), bench, History(), _Unwatched())


class _Unwatched:
    def on_baseline(self, cost: Cost, built: Built | None = None) -> None: ...

    def on_trial(self, trial: Trial, built: Built | None) -> None: ...

    def cancelled(self) -> bool:
        return False


def _run_on_cluster(attempt: Attempt, settings: Settings) -> None:
    from tuner.cluster import Cluster, ClusterError

    def on_waiting(wanted: str | None) -> None:
        if wanted:  # back to the queue, where the wait costs no budget and fills no slot
            attempt.interrupt(LeaseLost())

    assert settings.cluster
    try:
        with (
            Cluster(settings.cluster, settings.certificates) as cluster,
            closing(cluster.bench(attempt.device, on_waiting)) as bench,
        ):
            _run(attempt, bench, settings)
    except ClusterError as error:
        raise SystemExit(f"the search lost its cluster: {error}") from None  # a death, so the job is tried again
