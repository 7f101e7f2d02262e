"""What the operations share: the database, and the processes and threads that work for them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from db import tables, workers
from db.database import Database, DiskFull, StorageError, is_disk_full
from db.deleting import InUse
from service.analysis import definitions
from service.analysis.pool import Analysts
from service.errors import Refusal
from service.jobs.cleaner import Cleaner
from service.jobs.fleet import Fleet
from service.jobs.supervisor import SEARCHER, Supervisor
from service.schemas import JobRequest
from service.settings import Settings

EXPECTED_ERRORS = Refusal, InUse, StorageError


@dataclass
class Service:
    settings: Settings
    database: Database
    analysts: Analysts
    supervisor: Supervisor | None = None
    missing: Mapping[str, str] = field(default_factory=dict)  # what this machine lacks, by target
    listeners: list[Callable[[], None]] = field(default_factory=list)  # called, from any thread, when a job may be over
    started: float | None = None  # by `time.monotonic`; if given, a new job has been running since then

    def announce_ending(self) -> None:
        for listener in self.listeners:
            listener()

    def online_workers(self) -> Sequence[tables.Worker]:
        with self.database.read() as session:
            return workers.online(session)

    def analyse(self, request: JobRequest) -> definitions.Analysis:
        externs = self.settings.externs
        may_change = externs is not None and "extern" in (request.source or "")  # their files can be edited
        return (self.analysts.ask if may_change else self.analysts.recall)(definitions.analyse, request, externs)


@contextmanager
def open_service(
    settings: Settings, database: Database, fleet: Fleet | None, own_jobs_only: bool = False, searcher: str = SEARCHER
) -> Iterator[Service]:
    """Without a fleet it runs no jobs. With `own_jobs_only` it runs just those that are submitted through it."""
    with ExitStack() as stack:
        service = Service(settings, database, stack.enter_context(closing(Analysts(settings))))
        if fleet:
            service.listeners.append(stack.enter_context(closing(Cleaner(database))).wake)
            supervisor = Supervisor(settings, database, fleet, searcher, service.announce_ending, own_jobs_only)
            service.supervisor, service.missing = stack.enter_context(closing(supervisor)), fleet.missing
        yield service


def as_refusal(error: Exception) -> Refusal:
    """What to tell the user about an exception that an operation raised."""
    match error:
        case Refusal():
            return error
        case InUse():
            return Refusal(409, str(error))
        case StorageError():
            return Refusal(507 if isinstance(error, DiskFull) else 503, str(error))
        case OSError() if is_disk_full(error):
            return Refusal(507, "the disk of the server's temporary folder is full")
    return Refusal(500, "a fault in the server; its log has the details")
