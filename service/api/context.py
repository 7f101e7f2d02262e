"""What the routes share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from sqlalchemy.orm import Session

from compiler.rewrites import Approximation, approximations
from db import tables, workers
from db.database import Database
from db.paging import Rows, Slice
from service.analysis.pool import Analysis, Analysts
from service.api import responses
from service.api.waiting import Waiters
from service.errors import Refusal
from service.jobs.supervisor import Supervisor
from service.schemas import Job, JobRequest, Page
from service.settings import Settings

T = TypeVar("T")
Row = TypeVar("Row", tables.Job, tables.Kernel)

_REMEMBERED_KERNELS = 16_384
ID_PATTERN = r"^[0-9]{1,18}$"
Filter = Annotated[str | None, Query(max_length=200)]


@dataclass(frozen=True)
class Service:
    settings: Settings
    database: Database
    analysts: Analysts
    waiters: Waiters
    supervisor: Supervisor | None
    reserved: list[int] | None  # the jobs that this process keeps to itself, if it is no server
    missing: Mapping[str, str]  # what this machine lacks, by target

    def online_workers(self) -> Sequence[tables.Worker]:
        with self.database.read() as session:
            return workers.online(session)

    def job_view(self, row: tables.Job, online: Sequence[tables.Worker]) -> Job:
        """It may read the database, so call it with no session open."""
        return responses.job(row, online, None if row.kernel_id is None else self._approximations(row.kernel_id))

    @cached_property
    def _approximations(self) -> Callable[[int], list[Approximation] | None]:
        """By a kernel's id, which is never reused. Lists of jobs are polled, and a model's schedule is long."""

        @lru_cache(_REMEMBERED_KERNELS)
        def read(kernel_id: int) -> list[Approximation] | None:
            with self.database.read() as session:
                kernel = session.get(tables.Kernel, kernel_id)
            return approximations(kernel.schedule) if kernel else None

        return read

    async def analyse(self, request: JobRequest) -> Analysis:
        externs = self.settings.externs
        may_change = externs is not None and "extern" in (request.source or "")
        analysis: Analysis = await self.analysts.ask("analyse", request, externs, remember=not may_change)
        return analysis


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _slice(
    page_size: Annotated[int, Query(ge=1, le=1000)] = 100,
    page_token: Annotated[str, Query(pattern=r"^[0-9]{0,18}$", description="The last page's `next_page_token`.")] = "",
) -> Slice:
    return Slice(page_size, int(page_token) if page_token else None)


Context = Annotated[Service, Depends(_service)]
Paging = Annotated[Slice, Depends(_slice)]


def fetch(session: Session, table: type[Row], id: str) -> Row:
    row = session.get(table, int(id)) if id.isascii() and id.isdigit() and len(id) <= 18 else None
    if row is None:
        raise Refusal(404, f"there is no {table.__name__.lower()} {id:.40}")
    return row


def paged(rows: Rows[Any], view: Callable[[Any], T]) -> Page[T]:
    return Page(items=[view(row) for row in rows.items], next_page_token=None if rows.last is None else str(rows.last))


def paged_list(items: Sequence[T], part: Slice) -> Page[T]:
    """For the short lists that are not kept in the order of an id."""
    start = part.after or 0
    end = start + part.size
    return paged(Rows(items[start:end], end if end < len(items) else None), lambda item: item)
