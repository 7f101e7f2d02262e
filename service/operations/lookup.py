"""Finding the kernel or model that serves a request: one for that very computation, or one whose ranges hold it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from compiler.ranges import Params, ranges_of
from db import kernels, tables, workers
from db.paging import Slice
from service.analysis import covering, models
from service.errors import Refusal
from service.jobs import availability, submission
from service.jobs.fleet_attempt import fleet_suffix
from service.operations import views
from service.operations.service import Service
from service.params import normalised, size_names, typical_values
from service.schemas import Found, JobOptions, JobRequest, ModelRequest

_CONSIDERED = 1000  # the newest kernels of one computation, or of one outline


@dataclass(frozen=True)
class Lookup:
    service: Service

    def lookup_kernel(self, request: JobRequest) -> Found:
        """The best stored kernel for a job's computation, target and device. Never tunes.

        If this version of the compiler has built none, it is that of the newest version that has. If there is none for
        these very sizes, it is the one with the narrowest ranges that hold them. It may have been tuned under other
        names; `inputs` and `outputs` give those of this request.
        """
        subject = self.service.analyse(request).subject
        signature = {side: subject[side] for side in ("inputs", "outputs")}
        if row := self._exact(request, subject["computation"], subject["params"]):
            return _found(row, dict(zip(size_names(row.params), size_names(subject["params"]), strict=True)), signature)
        rows = self._ranged(request, kernels.outline_of(subject))
        rows = [row for row in rows if covering.has_fitting_shapes(vars(row), subject)]
        stored, externs = [(row.definition, row.params) for row in rows], self.service.settings.externs
        if rows and (match := self.service.analysts.ask(covering.first_covering, request, stored, externs)):
            return _found(rows[match[0]], match[1], signature)
        raise Refusal(404, f"no kernel is stored for this {subject['name']} on {request.target}")

    def lookup_model(self, request: ModelRequest, onnx: Path, data: Mapping[str, Path]) -> Found:
        submission.check_model_size(sum(path.stat().st_size for path in (onnx, *data.values())), self.service.settings)
        sha256 = self.service.analysts.ask_new_process(models.hashed, onnx, data, request).sha256
        params = normalised(request.params)
        exact = self._exact(request, models.computation_of(sha256, params), params)
        for row in [exact] if exact else self._ranged(request, sha256):
            if (sizes := covering.model_sizes(row.params, params)) is not None:
                return _found(row, sizes, {})
        raise Refusal(404, f"no model is stored for this file and these sizes on {request.target}")

    def _exact(self, request: JobOptions, computation: str, params: Params) -> tables.Kernel | None:
        """One that was tuned for other typical values will do, if none was for these."""

        def rank(row: tables.Kernel) -> tuple[int, bool]:
            is_same = (
                row.params == params if row.kind == "model" else typical_values(row.params) == typical_values(params)
            )
            return -row.compiler_version, not is_same

        return next(iter(self._serving(request, rank, computation=computation)), None)

    def _ranged(self, request: JobOptions, outline: str) -> list[tables.Kernel]:
        def rank(row: tables.Kernel) -> tuple[int, int]:
            return -row.compiler_version, prod(each.high - each.low + 1 for each in ranges_of(row.params).values())

        return self._serving(request, rank, outline=outline)

    def _serving(self, request: JobOptions, rank: Callable[[tables.Kernel], Any], **same: str) -> list[tables.Kernel]:
        """The best kernels that suit the request's target, device and threads, by kind of device and then by rank."""
        with self.service.database.read() as session:
            online = workers.online(session)
            found = kernels.find(
                session, Slice(_CONSIDERED), True, target=request.target, rewrites=request.rewrites, **same
            )
        rows = [row for row in found.items if row.threads == (request.chosen_threads or row.device["cores"])]
        if request.machines:  # a fleet's bundle serves those machines, whichever device tuned it
            rows = [row for row in rows if row.device_kind.endswith(fleet_suffix(request.machines))]
            return [row for row in sorted(rows, key=rank) if row.device_kind.startswith(request.device or "")]
        rows = [row for row in rows if "@" not in row.device_kind or row.device_kind == request.device]
        # With no worker at hand any kind of device will do, so that kernels can be fetched while a cluster is down.
        at_hand = [worker.device_kind for worker in availability.serving(online, request.target, request.device)]
        kinds = dict.fromkeys([request.device] if request.device else list[str | None](at_hand) or [None])
        return [row for kind in kinds for row in sorted(rows, key=rank) if kind in (None, row.device_kind)]


def _found(row: tables.Kernel, sizes: Mapping[str, int | str], signature: dict[str, Any]) -> Found:
    return Found.model_validate(dict(views.kernel(row)) | signature | {"asked_sizes": sizes})
