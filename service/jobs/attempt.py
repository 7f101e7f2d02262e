"""One attempt at a job, inside a search process: the lease that it holds, and the ways in which it can end.

A job has more than one attempt if its search process or its server dies. Each goes on from what the last committed.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.orm import Session

import compiler
from compiler.errors import DefinitionError, ModelError, ScheduleError
from compiler.ir.sizes import NeedsFixedSize
from db import endings, leases, tables
from db.database import Database, StorageError, Unreachable, is_disk_full
from db.leases import Lease, LeaseLost
from service import costs
from service.jobs import conversions
from service.params import size_names
from tilewright import BundleError
from tuner.building.toolchain import BuildError
from tuner.processes import clock
from tuner.records import Cost, Outcome

WATCH_SECONDS = 0.25
RENEW_SECONDS = 1.0
_HELD_UP = 0.2  # a job that ran for less than this share of the last second says that it waits

log = logging.getLogger(__name__)


class Attempt:
    """Once it is interrupted it writes nothing more, and a later attempt may take over."""

    def __init__(self, database: Database, lease: Lease) -> None:
        self.database, self._lease = database, lease
        self._interruption: LeaseLost | StorageError | None = None
        with database.write() as session:
            self.job = leases.hold(session, lease)  # as it was at the start; `writing` gives it as it is now
        self._waiting_for: str | None = None
        self._origin = clock.monotonic() - self.job.seconds_used
        self.device = conversions.device(self.job.device)

    def begin(self, key: str) -> tables.Search:
        """Record the job's key, which depends on the device that it was given."""
        with self.writing() as (_, job):
            job.key, job.compiler_version = key, compiler.VERSION
        self.job = job
        return tables.Search.of(job)

    def cancelled(self) -> bool:
        return self._interruption is not None

    def interrupt(self, cause: LeaseLost | StorageError) -> None:
        self._interruption = self._interruption or cause

    def fail(self, error: str) -> None:
        with self.writing(exclusive=True) as (session, job):
            endings.fail(session, job, error)

    def succeed(
        self,
        outcome: Outcome,
        best: tables.Checkpoint | None,
        met_id: int | None,
        compare: Callable[[list[bytes]], list[Cost | None]],
    ) -> None:
        """`met_id` is the stored kernel that `best` has been timed against. If another is the key's best by now,
        `compare` times the two head to head first.
        """
        won, gain = outcome.beat_incumbent, outcome.gain
        while True:
            with self.writing(exclusive=True) as (session, job):
                incumbent = endings.incumbent_of(session, tables.Search.of(job))
                if best is None or incumbent is None or incumbent.id == met_id:
                    if outcome.baseline:
                        job.baseline = costs.stored(outcome.baseline, size_names(job.params))
                    endings.succeed(session, job, best, won, outcome.stopped, gain)
                    return
                met_id, bundles = incumbent.id, [best.bundle, incumbent.bundle]
            ours, theirs = compare(bundles)
            won = ours is not None and (theirs is None or ours.value < theirs.value)
            gain = theirs.value / ours.value if ours and theirs and ours.value else None

    @contextmanager
    def writing(self, exclusive: bool = False) -> Iterator[tuple[Session, tables.Job]]:
        """A transaction that holds the job's row, renews its lease and records its running time."""
        if self._interruption:
            raise self._interruption
        with self.database.write(exclusive) as session:
            job = leases.hold(session, self._lease, clock.monotonic() - self._origin)
            job.waiting_for = self._waiting_for
            yield session, job

    @contextmanager
    def interrupting_on_failure(self) -> Iterator[None]:
        """For writes in the middle of a search, which must be left to stop in good order."""
        try:
            yield
        except (LeaseLost, StorageError) as error:
            self.interrupt(error)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Keep the lease, and notice soon if the job is cancelled."""
        done = threading.Event()
        thread = threading.Thread(target=self._beat, args=[done], daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _beat(self, done: threading.Event) -> None:
        renewed, worked = time.monotonic(), clock.monotonic()
        while not done.wait(WATCH_SECONDS) and not self._interruption:
            with self.interrupting_on_failure(), suppress(Unreachable):  # if that lasts, the next trial's write fails
                with self.database.read() as session:
                    held = leases.is_held(session, self._lease)
                if not held or time.monotonic() - renewed >= RENEW_SECONDS:
                    is_held_up = clock.monotonic() - worked < _HELD_UP * (time.monotonic() - renewed)
                    self._waiting_for = "the processor, which another job is using" if is_held_up else None
                    with self.writing():
                        renewed, worked = time.monotonic(), clock.monotonic()


def attempt_job(database: Database, lease: Lease, run: Callable[[Attempt], None]) -> str | None:
    """Give the reason why the job must fail, if it must. Otherwise it has ended, or may be tried again."""
    try:
        attempt = Attempt(database, lease)
        with attempt.heartbeat():
            run(attempt)
    except LeaseLost:
        pass
    except Unreachable as error:
        log.warning("search interrupted", extra={"job": lease.job_id, "cause": str(error)})
    except (BuildError, BundleError, DefinitionError, ModelError, NeedsFixedSize, ScheduleError, StorageError) as error:
        return str(error)
    except Exception as error:
        if is_disk_full(error):
            return f"the disk is full ({error})"
        log.exception("search failed", extra={"job": lease.job_id})
        return f"a fault in the search: {error!r}"
    return None
