"""One attempt at a job, inside a search process: it runs the tuner, and commits what happens as it happens."""

import errno
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from sqlalchemy.orm import Session

import compiler
from compiler.errors import DefinitionError, ModelError, ScheduleError
from db import endings, leases, tables
from db.database import Database, StorageError, Unreachable
from db.leases import Lease, LeaseLost
from service.jobs import conversions
from tuner.measure.bench import Bench
from tuner.records import Built, Cost, Device, History, KernelTask, Outcome, Plan, Task, Trial

WATCH_SECONDS = 0.25
RENEW_SECONDS = 1.0
HEAD_TO_HEAD_SECONDS = 1.0

log = logging.getLogger(__name__)

RunJob = Callable[[KernelTask, Plan, Bench, History, "Attempt"], Outcome]


class Attempt:
    """Also the tuner's observer. Once it is interrupted it writes nothing more, and a later attempt may take over."""

    def __init__(self, database: Database, lease: Lease, extern_folder: str | None) -> None:
        self.database, self._lease = database, lease
        self._interruption: LeaseLost | StorageError | None = None
        with database.write() as session:
            job = leases.hold(session, lease)
        self._origin = time.monotonic() - job.seconds_used
        self.is_for_model = job.kind == "model"
        self.task: Task = conversions.task(job, extern_folder)
        self.device = conversions.device(job.device)

    def run(self, bench: Bench, run_job: RunJob, kernel_key: Callable[[KernelTask, Device], str]) -> None:
        """End the job, or raise what interrupted the attempt."""
        with self.heartbeat():
            assert isinstance(self.task, KernelTask)
            key = kernel_key(self.task, self.device)
            with self.writing() as (_, job):
                job.key, job.compiler_version = key, compiler.VERSION
            with self.database.read() as session:
                history, rival_id = conversions.history_of(session, job)
                saved = session.get(tables.Checkpoint, job.id)
            outcome = run_job(self.task, conversions.plan(job), bench, history, self)
            if saved and not outcome.best:  # an earlier attempt's best, which has yet to meet the incumbent
                self.succeed(bench, conversions.built(saved), None, False, outcome)
            elif outcome.error or not (outcome.best or history.incumbent):
                with self.writing(exclusive=True) as (session, job):
                    endings.fail(session, job, outcome.error or "the budget ran out before any kernel was checked")
            else:
                self.succeed(bench, outcome.best, rival_id, outcome.beat_incumbent, outcome)

    def on_baseline(self, cost: Cost, built: Built | None = None) -> None:
        try:
            with self.writing() as (session, job):
                job.baseline = asdict(cost)
                leases.keep(session, job, conversions.checkpoint(built))
        except (LeaseLost, StorageError) as error:
            self.interrupt(error)

    def on_trial(self, trial: Trial, built: Built | None) -> None:
        try:
            with self.writing() as (session, job):
                if job.searches or not job.trials_done:  # a lone measurement is repeated when its job resumes
                    leases.add_trial(session, job, conversions.trial_row(trial, job.target))
                    leases.keep(session, job, conversions.checkpoint(built))
        except (LeaseLost, StorageError) as error:
            self.interrupt(error)

    def cancelled(self) -> bool:
        return self._interruption is not None

    def interrupt(self, cause: LeaseLost | StorageError) -> None:
        self._interruption = self._interruption or cause

    def succeed(
        self,
        bench: Bench,
        best: Built | None,
        rival_id: int | None,
        won: bool,
        outcome: Outcome,
        seconds: float = HEAD_TO_HEAD_SECONDS,
    ) -> None:
        """If another job stored a new best meanwhile, meet that one too."""
        while True:
            with self.writing(exclusive=True) as (session, job):
                rival = endings.rival(session, job)
                if best is None or rival is None or rival.id == rival_id:
                    job.baseline = asdict(outcome.baseline) if outcome.baseline else job.baseline
                    endings.succeed(session, job, conversions.checkpoint(best), won, outcome.stopped)
                    return
                rival_id, bundles = rival.id, [best.bundle, rival.bundle]
            ours, theirs = bench.compare(self.task, bundles, seconds, self.cancelled)
            won = ours is not None and (theirs is None or ours.value < theirs.value)

    @contextmanager
    def writing(self, exclusive: bool = False) -> Iterator[tuple[Session, tables.Job]]:
        if self._interruption:
            raise self._interruption
        with self.database.write(exclusive) as session:
            yield session, leases.hold(session, self._lease, time.monotonic() - self._origin)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._beat, args=[done], daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _beat(self, done: threading.Event) -> None:
        renewed = time.monotonic()
        while not done.wait(WATCH_SECONDS) and not self._interruption:
            try:
                with self.database.read() as session:
                    held = leases.is_held(session, self._lease)
                if not held or time.monotonic() - renewed >= RENEW_SECONDS:
                    with self.writing():
                        renewed = time.monotonic()
            except Unreachable:
                continue  # if it lasts, the next trial's write fails
            except (LeaseLost, StorageError) as error:
                self.interrupt(error)


def attempt_job(
    database: Database, lease: Lease, extern_folder: str | None, run: Callable[[Attempt], None]
) -> str | None:
    """Why the job must fail, if it must. Otherwise it has ended, or may be tried again."""
    try:
        run(Attempt(database, lease, extern_folder))
    except LeaseLost:
        pass
    except Unreachable as error:
        log.warning("search interrupted", extra={"job": lease.job_id, "cause": str(error)})
    except (DefinitionError, ModelError, ScheduleError, StorageError) as error:
        return str(error)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"the disk is full ({error})"
        log.exception("search failed", extra={"job": lease.job_id})
        return f"a fault in the search: {error!r}"
    return None
