"""An attempt at a model's job. Its kernels are stored and found like any others, and their trials belong to the job."""

import gc
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from sqlalchemy import select

from compiler.machine import Machine
from compiler.model_options import ModelOptions
from compiler.network import Network
from db import blobs, endings, leases, tables
from service import costs
from service.analysis.definitions import subject_of
from service.analysis.models import work_of
from service.jobs import conversions
from service.jobs.attempt import Attempt
from service.params import typical_values
from service.scratch import scratch_folder, write_file
from tilewright.bundle import Bundle
from tuner.jobs.budget import Part
from tuner.jobs.kernel import kernel_key, key_for
from tuner.jobs.model import run_model_job
from tuner.jobs.onnx_files import import_network
from tuner.measure.bench import Bench
from tuner.records import Built, Cost, History, KernelTask, ModelTask, OnnxFiles, Outcome, Task, Trial

HEAD_TO_HEAD_SECONDS = 4.0


def attempt_model(attempt: Attempt, bench: Bench) -> None:
    """End the job, or raise what interrupted the attempt. The tuner maps files, so the blobs are copied into some."""
    job = attempt.job
    assert job.threads is not None and job.parts is not None
    stated = job.definition, job.params, job.target, job.threads, job.rewrites
    typical = typical_values(job.params)
    weighted = f"{job.computation} {typical}" if any(typical) else job.computation
    whole = attempt.begin(key_for(weighted, Task(*stated), attempt.device))
    with scratch_folder() as folder:
        if not (onnx := _copy_model_files(attempt, folder)):  # the last attempt died just before the end
            with attempt.writing(exclusive=True) as (session, row):
                return endings.succeed(session, row, session.get(tables.Checkpoint, row.id), False, row.stopped)
        network = import_network(onnx, job.params, job.name, job.max_trials > 0, job.target)
        task = ModelTask(*stated, onnx=onnx, weights=write_file(folder / "weights", network.weight_chunks()))
        checkpoint = partial(_checkpoint, whole, work_of(network.taking(), job.params), attempt.device.machine)
        network = replace(network, weights=())
        gc.collect()  # cycles left by the import would keep the mapped files and the folded constants in memory
        parts = [Part(**part) for part in job.parts]
        ledger = _Ledger(attempt, task, checkpoint)
        outcome = run_model_job(task, network, conversions.plan(job), bench, ledger, parts, job.seconds_used)
        if outcome.best:
            _succeed(attempt, task, bench, outcome, checkpoint(outcome.best))
        else:
            attempt.fail(outcome.error or "the model could not be built")


def _checkpoint(search: tables.Search, work_at: costs.WorkAt, machine: Machine, model: Built) -> tables.Checkpoint:
    demand_at = costs.model_demand_of(Network.of(Bundle.read(model.bundle).manifest.fields), model.schedule, machine)
    return conversions.checkpoint(model, search, work_at, demand_at=demand_at)


def _copy_model_files(attempt: Attempt, folder: Path) -> OnnxFiles | None:
    query = select(tables.ModelFile.location, tables.Blob).join(tables.Blob)
    with attempt.database.read() as session:
        rows = session.execute(query.where(tables.ModelFile.job_id == attempt.job.id)).all()
    files = {
        location: write_file(folder / str(number), blobs.read(attempt.database, blob))
        for number, (location, blob) in enumerate(rows)
    }
    return OnnxFiles(files.pop(""), files, ModelOptions.of(attempt.job.request)) if files else None


def _succeed(attempt: Attempt, task: ModelTask, bench: Bench, outcome: Outcome, best: tables.Checkpoint) -> None:
    """The model's files go first, so that whoever sees that the job has ended finds their space given back."""
    with attempt.writing() as (session, job):
        endings.forget_model_files(session, job)
        job.stopped = outcome.stopped
        incumbent = endings.incumbent_of(session, tables.Search.of(job))
        is_stored = incumbent is not None and incumbent.bundle == best.bundle
    blobs.collect(attempt.database)

    def compare(bundles: list[bytes]) -> list[Cost | None]:
        return bench.compare(task, bundles, HEAD_TO_HEAD_SECONDS, attempt.cancelled)

    with blobs.storing(attempt.database, [task.weights]) as blob_ids:
        with attempt.writing() as (session, _):
            [best.weights_id] = blob_ids(session)
        attempt.succeed(outcome, None if is_stored else best, None, compare)


class _Ledger:
    """Where the tuner keeps a model's progress. Its kernels go by their position."""

    def __init__(
        self,
        attempt: Attempt,
        task: ModelTask,
        checkpoint: Callable[[Built], tables.Checkpoint],
    ) -> None:
        self._attempt, self._weights, self.cancelled = attempt, task.weights, attempt.cancelled
        self._model_checkpoint = checkpoint

    def use(self, kernels: list[KernelTask]) -> None:
        self._kernels, self._searches = kernels, [self._search(kernel, part) for part, kernel in enumerate(kernels)]
        self._incumbent_ids: dict[int, int | None] = {}  # the stored bests that the tuner last saw

    def history(self, part: int) -> History:
        with self._attempt.database.read() as session:
            history, self._incumbent_ids[part] = conversions.history_of(session, self._searches[part])
        return history

    def best(self, part: int) -> tuple[int, Built]:
        with self._attempt.database.read() as session:
            row = endings.incumbent_of(session, self._searches[part])
            if row is None:  # it was deleted before the job had recorded that it uses it, so the job starts over
                raise leases.LeaseLost
            self._incumbent_ids[part] = row.id
            return row.id, conversions.built(row, self._searches[part])

    def store(self, part: int, found: Built, beat_incumbent: bool) -> None:
        kernel = conversions.kernel_checkpoint(found, self._searches[part], self._kernels[part].program())
        with self._attempt.writing(exclusive=True) as (session, job):
            job.deaths = 0
            beaten_id = self._incumbent_ids[part] if beat_incumbent else None
            endings.offer(session, self._searches[part], kernel, beaten_id)

    def on_trial(self, part: int, trial: Trial, parts: list[Part]) -> None:
        with self._attempt.interrupting_on_failure(), self._attempt.writing() as (session, job):
            leases.add_trial(session, job, conversions.trial_row(trial, self._searches[part]), self._searches[part])
            job.parts = list(map(asdict, parts))

    def on_progress(self, parts: list[Part]) -> None:
        with self._attempt.writing() as (_, job):
            job.parts = list(map(asdict, parts))

    def on_linked(self, model: Built) -> None:
        found, storing = self._model_checkpoint(model), blobs.storing(self._attempt.database, [self._weights])
        with storing as blob_ids, self._attempt.writing() as (session, job):
            [found.weights_id] = blob_ids(session)
            leases.keep(session, job, found)

    def _search(self, task: KernelTask, part: int) -> tables.Search:
        subject = subject_of(task.program(), task.source, task.params, task.target, task.rewrites)
        return tables.Search(self._attempt.job, subject, kernel_key(task, self._attempt.device), part)
