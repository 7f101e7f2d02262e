"""What the service knows and can do: definitions, history, operators, targets, workers and limits."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from db import bests, workers
from service.analysis import definitions
from service.jobs import availability, submission
from service.operations import views
from service.operations.rows import PAGE_SIZE, PageSize, PageToken, Words, paged_list
from service.operations.service import Service
from service.schemas import BestChange, Definition, Device, History, JobRequest, Limits, Operator, Page, Target, Worker
from tuner.targets.table import TARGETS


@dataclass(frozen=True)
class Catalog:
    service: Service

    def check_job(self, request: JobRequest) -> Definition:
        """Check a job's definition, schedule and budget, without submitting it."""
        analysis = self.service.analyse(request)
        submission.budget(request, self.service.settings)
        online, lacking = self.service.online_workers(), self.service.missing.get(request.target)
        reason = availability.unavailable(online, request.target, request.device, lacking)
        return Definition(**analysis.subject, stages=analysis.stages, unavailable=reason)

    def list_history(self, page_size: PageSize = PAGE_SIZE, page_token: PageToken = "", q: Words = "") -> Page[History]:
        """One item for each name that a job or a best kernel has, the most recently used first."""
        with self.service.database.read() as session:
            return paged_list([History(**row._mapping) for row in bests.by_name(session, q)], page_size, page_token)

    def list_best_changes(
        self,
        computation: Annotated[str, Field(max_length=200)],
        page_size: PageSize = PAGE_SIZE,
        page_token: PageToken = "",
    ) -> Page[BestChange]:
        """Each time that a kernel became the best for one of a computation's keys, oldest first."""
        with self.service.database.read() as session:
            return paged_list(list(views.best_changes(bests.changes(session, computation))), page_size, page_token)

    def list_operators(self, page_size: PageSize = PAGE_SIZE, page_token: PageToken = "") -> Page[Operator]:
        return paged_list(self.service.analysts.recall(definitions.library), page_size, page_token)

    def list_targets(self, page_size: PageSize = PAGE_SIZE, page_token: PageToken = "") -> Page[Target]:
        """The default target comes first."""
        online, listed = self.service.online_workers(), []
        for name, target in TARGETS.items():
            reason = availability.unavailable(online, name, lacking=self.service.missing.get(name))
            by_kind = {worker.device_kind: Device(**worker.device) for worker in availability.serving(online, name)}
            devices = list(by_kind.values())
            listed.append(Target(name=name, unit=target.unit, available=not reason, reason=reason, devices=devices))
        return paged_list(listed, page_size, page_token)

    def list_workers(self, page_size: PageSize = PAGE_SIZE, page_token: PageToken = "") -> Page[Worker]:
        """The workers of every server on this database. One that was lost is listed as offline for a day."""
        with self.service.database.read() as session:
            return paged_list([views.worker(*pair) for pair in workers.everyone(session)], page_size, page_token)

    def get_limits(self) -> Limits:
        """The most that a request may send or ask for."""
        return Limits.model_validate(self.service.settings, from_attributes=True)
