"""Finding, fetching and deleting stored kernels. A whole model is stored as a kernel too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from db import blobs, deleting, kernels, tables
from service.analysis import definitions
from service.errors import Refusal
from service.jobs import conversions
from service.operations import views
from service.operations.rows import PAGE_SIZE, Filter, PageSize, PageToken, Words, fetch, paged, window
from service.operations.service import Service
from service.params import size_names
from service.schemas import Kernel, Page, Steps, TargetName
from tilewright.bundle import Bundle
from tuner.building.packaging import labelled


@dataclass(frozen=True)
class Download:
    filename: str
    chunks: Iterator[bytes]
    size: int  # without the zip's own records


@dataclass(frozen=True)
class Kernels:
    service: Service

    def list_kernels(
        self,
        best: Annotated[bool | None, Field(description="Only those that are, or are not, their key's best.")] = None,
        target: TargetName | None = None,
        name: Filter = None,
        computation: Filter = None,
        key: Filter = None,
        device: Filter = None,
        job_id: Annotated[str | None, Field(pattern=r"^[0-9]{1,18}$")] = None,
        page_size: PageSize = PAGE_SIZE,
        page_token: PageToken = "",
        q: Words = "",
    ) -> Page[Kernel]:
        """Newest first."""
        filters = {"target": target, "name": name, "computation": computation, "key": key, "device_kind": device}
        with self.service.database.read() as session:
            rows = kernels.find(
                session, window(page_size, page_token), best, q, job_id=job_id and int(job_id), **filters
            )
            best_ids = kernels.best_ids(session, {row.key for row in rows.items if not row.best_for})
        return paged(rows, lambda row: views.kernel(row, None if row.best_for else best_ids.get(row.key)))

    def get_kernel(self, id: str) -> Kernel:
        with self.service.database.read() as session:
            row = fetch(session, tables.Kernel, id)
            return views.kernel(row, None if row.best_for else kernels.best_ids(session, [row.key]).get(row.key))

    def delete_kernel(self, id: str) -> None:
        """Delete a kernel or a model, with the weights and the layers' kernels that nothing else uses."""
        deleting.delete_kernel(self.service.database, self._row(id))

    def get_schedule(self, id: str) -> Steps:
        """The steps, which a job takes as its `schedule` or `start` together with the kernel's `definition`."""
        return self._row(id).schedule

    def get_loops(self, id: str) -> str:
        """The loop nest that the schedule makes."""
        row, externs = self._row(id), self.service.settings.externs
        if row.kind == "model":
            raise Refusal(404, f"kernel {row.id} is a whole model; each of its kernels has a loop nest of its own")
        machine = conversions.device(row.device).machine
        return self.service.analysts.recall(
            definitions.loop_nest, row.definition, row.params, row.schedule, machine, row.threads, externs
        )

    def get_source(self, id: str) -> str:
        """The generated source."""
        return self._bundle(id)[1].file("source").decode()

    def get_manifest(self, id: str) -> dict[str, Any]:
        """The bundle's manifest.json."""
        return self._bundle(id)[1].manifest.fields

    def download(self, id: str) -> Download:
        """The whole bundle. A model's weights are read from the database as the chunks are asked for."""
        return self._download(*self._bundle(id))

    def download_for_job(self, id: str) -> Download:
        """The bundle of a job's kernel, under the job's names. The kernel may have been tuned under others."""
        with self.service.database.read() as session:
            job = fetch(session, tables.Job, id)
        if job.kernel_id is None:
            raise Refusal(404, f"job {job.id} has no kernel")
        row, bundle, weights = self._bundle(str(job.kernel_id))
        wanted, stored = (([tensor["name"] for tensor in each.inputs], size_names(each.params)) for each in (job, row))
        if job.kind != "model" and wanted != stored:
            bundle = bundle.renamed(*wanted)
        return self._download(row, bundle, weights)

    def _download(self, row: tables.Kernel, bundle: Bundle, weights: tables.Blob | None) -> Download:
        chunks = bundle.stream(blobs.read(self.service.database, weights) if weights else None)
        size = sum(map(len, bundle.entries().values())) + bundle.manifest.weight_bytes
        return Download(f"{row.name[:80] if row.name.isascii() else 'kernel'}-{row.id}.zip", chunks, size)

    def _row(self, id: str) -> tables.Kernel:
        with self.service.database.read() as session:
            return fetch(session, tables.Kernel, id)

    def _bundle(self, id: str) -> tuple[tables.Kernel, Bundle, tables.Blob | None]:
        with self.service.database.read() as session:
            row = fetch(session, tables.Kernel, id)
            content, weights = row.bundle, session.get(tables.Blob, row.weights_id) if row.weights_id else None
        return row, labelled(Bundle.read(content), row.schedule), weights
