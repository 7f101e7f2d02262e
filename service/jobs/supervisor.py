"""The thread that hands jobs to search processes, and clears up after them."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from multiprocessing.connection import wait

from sqlalchemy.orm import Session

from db import endings, leases, owners, space, tables, workers
from db.database import Database, StorageError
from db.leases import Lease, LeaseLost
from service.jobs.fleet import Fleet, Member
from service.settings import Settings
from tuner.processes.rpc import Child, ChildDied
from tuner.records import Device
from tuner.targets.cpu.stand_ins import best_host, can_time, playing

SEARCHER = "service.jobs.search_process:searcher"
TICK_SECONDS = 0.5
REPORT_SECONDS = 3.0
GRACE_SECONDS = 1.0  # for a search to notice that its job is gone, before it is killed
IDLE_SECONDS = 60.0  # a process beyond the warm ones is ended after idling for so long
SHORT_SLOTS = 2  # searches beyond the setting, which only short jobs may use
STARTING = 2  # processes that may be starting at once; more would only delay the first job to resume after a restart
DEATHS = 5  # a job fails once its search process has died so many times with no trial between
_MOST_RENEWED = 1000

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Searcher:
    """A search process, and the job that it has."""

    child: Child
    ready: bool = False
    lease: Lease | None = None
    target: str = ""  # of the job that it has, or last had
    has_had_model: bool = False
    last_needed: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Verdict:
    """How an attempt ended, kept until it has been written to the database."""

    lease: Lease
    error: str | None = None
    death: str | None = None


class Supervisor:
    """With `own_jobs_only` it runs just the jobs that it is told of, and leaves all others to servers."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        fleet: Fleet,
        entry: str,
        on_ended: Callable[[], None],
        own_jobs_only: bool = False,
    ) -> None:
        self._settings = settings.model_copy(update={"cluster": fleet.address})
        self._database, self._fleet, self._entry = database, fleet, entry
        self._on_ended, self.own_jobs_only = on_ended, own_jobs_only
        self._reserved: list[int] | None = [] if own_jobs_only else None
        self._searchers: list[Searcher] = []
        self._verdicts: list[Verdict] = []
        self._reported: list[Member] = []
        self._next_report = self._next_warm_up = 0.0
        self._trouble: str | None = None
        self._stopping = False
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._report(fleet.members(searching=()))
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)
        self._thread.start()

    def notice(self, job_id: int) -> None:
        """Hear of a job that has just been submitted."""
        if self._reserved is not None:
            self._reserved.append(job_id)
        self._wake()

    @property
    def reserved(self) -> list[int]:
        """With `own_jobs_only`, the jobs that it has been told of."""
        return list(self._reserved or ())

    def _wake(self) -> None:
        with suppress(OSError):
            self._wake_writer.send(b".")

    def close(self) -> None:
        """Running jobs go back to the queue, for the next server to resume."""
        self._stopping = True
        self._wake()
        self._thread.join()
        self._verdicts += [Verdict(searcher.lease) for searcher in self._busy() if searcher.lease]
        with suppress(StorageError):  # their leases will run out instead
            self._settle()
            self._report([])
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        for searcher in self._searchers:
            searcher.child.connection.close()
        for searcher in self._searchers:
            searcher.child.end(max(deadline - time.monotonic(), 0) if searcher.ready else 0)
        self._wake_reader.close()
        self._wake_writer.close()

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._keep_warm()
                self._settle()
                self._check_leases()
                members = self._fleet.members(searching={searcher.target for searcher in self._busy()})
                self._report(members)
                while self._start_job(members):
                    pass
                self._trouble = None
            except Exception as error:  # the database or the machine may recover, and then jobs go on
                if self._trouble != str(error):
                    self._trouble = str(error)
                    log.error(
                        "cannot run jobs", extra={"cause": str(error)}, exc_info=not isinstance(error, StorageError)
                    )
            self._listen()

    def _busy(self) -> list[Searcher]:
        return [searcher for searcher in self._searchers if searcher.lease]

    def _spawn(self, warm: bool) -> Searcher:
        self._searchers.append(Searcher(Child(self._entry, self._settings, warm)))
        return self._searchers[-1]

    def _retire(self, searcher: Searcher, patience: float = 0.0) -> None:
        self._searchers.remove(searcher)
        searcher.child.end(patience)

    def _keep_warm(self) -> None:
        """Keep the warm processes running. Busy ones count, since a spare's imports would disturb their timings."""
        now, warm = time.monotonic(), self._settings.warm_searches
        while len(self._searchers) < warm and now >= self._next_warm_up:
            self._spawn(warm=not self.own_jobs_only)
        for searcher in self._searchers[warm:]:
            if not searcher.lease and now - searcher.last_needed > IDLE_SECONDS:
                self._retire(searcher, GRACE_SECONDS)

    def _listen(self) -> None:
        heard = wait([self._wake_reader, *(searcher.child.connection for searcher in self._searchers)], TICK_SECONDS)
        if self._wake_reader in heard:
            self._wake_reader.recv(4096)
        for searcher in [searcher for searcher in self._searchers if searcher.child.connection in heard]:
            try:
                error = searcher.child.receive()
            except ChildDied as death:
                log.warning("search process died", extra={"pid": searcher.child.pid, "cause": str(death)})
                self._searchers.remove(searcher)
                self._next_warm_up = time.monotonic() + (0 if searcher.ready else 5)
                if searcher.lease:
                    self._verdicts.append(Verdict(searcher.lease, death=str(death)))
                continue
            if searcher.ready and searcher.lease:
                self._verdicts.append(Verdict(searcher.lease, error))
                searcher.lease = None
            searcher.ready, searcher.last_needed = True, time.monotonic()
            if searcher.has_had_model and not searcher.lease:  # only its exit gives back all the memory that it took
                self._retire(searcher, GRACE_SECONDS)
                self._next_warm_up = math.inf if self.own_jobs_only else 0.0

    def _settle(self) -> None:
        while self._verdicts:
            verdict = self._verdicts[0]
            with suppress(LeaseLost):  # the job may have failed because the disk is full, and that must be recorded
                space.freeing(self._database, partial(_record, verdict))
            del self._verdicts[0]
            log.info("attempt ended", extra={"job": verdict.lease.job_id, "error": verdict.error or verdict.death})
            self._on_ended()

    def _check_leases(self) -> None:
        """Renew the leases of searches that are still starting, and kill any that goes on after losing its lease."""
        for searcher in self._busy():
            assert searcher.lease
            with suppress(LeaseLost), self._database.read() if searcher.ready else self._database.write() as session:
                if not searcher.ready:
                    leases.hold(session, searcher.lease)
                if leases.is_held(session, searcher.lease):
                    searcher.last_needed = time.monotonic()
            if searcher.ready and time.monotonic() - searcher.last_needed > GRACE_SECONDS + TICK_SECONDS:
                self._retire(searcher)

    def _report(self, members: list[Member]) -> None:
        if members != self._reported or time.monotonic() >= self._next_report:
            gone = {member.id for member in self._reported} - {member.id for member in members}
            with self._database.write(exclusive=True) as session:
                workers.report(session, map(Member.row, members), gone)
                if self._reserved:
                    owners.renew(session, self._reserved[-_MOST_RENEWED:])
            if owners.cancel_abandoned(self._database):
                self._on_ended()
            self._reported, self._next_report = members, time.monotonic() + REPORT_SECONDS

    def _start_job(self, members: list[Member]) -> bool:
        running = len(self._busy())
        if self._stopping or running >= self._settings.searches + SHORT_SLOTS:
            return False
        idle = [searcher for searcher in self._searchers if not searcher.lease]
        if not idle and sum(not searcher.ready for searcher in self._searchers) >= STARTING:
            return False
        devices = {(member.device.target, member.device.kind): member.device for member in members}
        with self._database.read() as session:
            job = leases.next_job(session, list(devices), running >= self._settings.searches, self._reserved)
        if job is None:
            return False
        # The order is fixed so that a job that names no kind goes where a lookup that names none will look.
        host_kind = job.device_kind and job.device_kind.partition("@")[0]
        hosts = [
            d for (target, kind), d in sorted(devices.items()) if target == job.target and host_kind in (None, kind)
        ]
        with self._database.write() as session:
            lease = _claim(session, job, hosts, self._reserved)
        if lease:
            searcher = max(idle, key=lambda searcher: searcher.ready) if idle else self._spawn(warm=False)
            searcher.lease, searcher.target, searcher.last_needed = lease, job.target, time.monotonic()
            searcher.has_had_model = job.kind == "model"
            searcher.child.send(lease)
            log.info("attempt started", extra={"job": job.id, "attempt": lease.epoch, "pid": searcher.child.pid})
        return True


def _claim(session: Session, job: tables.Job, hosts: Sequence[Device], reserved: list[int] | None) -> Lease | None:
    if not job.machine:
        return leases.claim(session, job, asdict(hosts[0]), reserved)
    host = best_host(hosts, job.machine)
    lease = leases.claim(session, job, asdict(playing(host, job.machine)), reserved)
    if lease and not can_time(host, job.machine):  # a search needs timings
        held = leases.hold(session, lease)
        held.max_trials, held.start = 0, None
    return lease


def _record(verdict: Verdict, session: Session) -> None:
    job = leases.hold(session, verdict.lease)
    job.deaths += verdict.death is not None
    if verdict.error:
        endings.fail(session, job, verdict.error)
    elif job.deaths >= DEATHS:
        endings.fail(session, job, f"the search died {DEATHS} times in a row; it last {verdict.death}")
    else:
        leases.release(job)
