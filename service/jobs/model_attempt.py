"""One attempt at a model's job. Its kernels are stored and found like any others, and its trials are all its own."""

from contextlib import ExitStack
from dataclasses import asdict, replace

import compiler
from compiler.frontend import parse
from db import endings, kernels, leases, tables
from db.database import StorageError
from db.leases import LeaseLost
from service.analysis.definitions import subject_of
from service.analysis.models import network_of, temporary_file
from service.jobs import conversions
from service.jobs.attempt import Attempt
from tilewright.bundle import Bundle
from tuner.jobs.budget import Part
from tuner.jobs.kernel import kernel_key, key_for
from tuner.jobs.model import kernel_tasks, run_model_job
from tuner.measure.bench import Bench
from tuner.records import Built, History, KernelTask, ModelTask, OnnxFiles, Trial

HEAD_TO_HEAD_SECONDS = 4.0


class ModelAttempt:
    """Also the tuner's ledger."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self.cancelled = attempt, attempt.cancelled
        self._stand_ins: list[tables.Job] = []
        self._rivals: dict[int, int | None] = {}  # the stored bests that the tuner last saw

    def run(self, bench: Bench) -> None:
        """End the job, or raise what interrupted the attempt."""
        attempt = self._attempt
        with attempt.heartbeat(), ExitStack() as stack:
            with attempt.writing() as (_, job):
                job.key, job.compiler_version = key_for(job.computation, attempt.task, attempt.device), compiler.VERSION
            with attempt.database.read() as session:
                onnx = OnnxFiles(stack.enter_context(temporary_file([conversions.upload(session, job)])))
            assert job.parts is not None and job.threads is not None
            network = network_of(onnx, job.params, job.name)
            self._weights = weights = stack.enter_context(temporary_file(network.weight_chunks()))
            network = replace(network, weights=())
            stated = job.definition, job.params, job.target, job.threads, job.rewrites
            attempt.task = task = ModelTask(*stated, onnx=onnx, weights=weights)
            self._stand_ins = [self._stand_in(job, kernel) for kernel in kernel_tasks(task, network)]
            parts = [Part(**part) for part in job.parts]
            if [part.name for part in parts] != list(network.definitions):  # another release accepted the job
                parts = [Part(name, network.uses(number)) for number, name in enumerate(network.definitions)]
            outcome = run_model_job(task, network, conversions.plan(job), bench, self, parts, job.seconds_used)
            if not outcome.best:
                with attempt.writing(exclusive=True) as (session, job):
                    endings.fail(session, job, outcome.error or "the model could not be built")
                return
            with attempt.database.read() as session:
                rival = endings.rival(session, job)
                best = self._whole(outcome.best)
                is_stored = rival is not None and rival.bundle == best.bundle
            attempt.succeed(bench, None if is_stored else best, None, False, outcome, HEAD_TO_HEAD_SECONDS)

    def history(self, part: int) -> History:
        with self._attempt.database.read() as session:
            history, self._rivals[part] = conversions.history_of(session, self._stand_ins[part], part)
        return history

    def best(self, part: int) -> tuple[int, Built] | None:
        with self._attempt.database.read() as session:
            row = kernels.best_for(session, self._stand_ins[part].key)
            self._rivals[part] = row.id if row else None
            return (row.id, conversions.built(row)) if row else None

    def store(self, part: int, found: Built, beat_incumbent: bool) -> None:
        with self._attempt.writing(exclusive=True) as (session, job):
            job.deaths = 0
            beaten = self._rivals[part] if beat_incumbent else None
            endings.offer(session, self._stand_ins[part], conversions.checkpoint(found), beaten)

    def on_trial(self, part: int, trial: Trial, parts: list[Part]) -> None:
        try:
            with self._attempt.writing() as (session, job):
                leases.add_trial(session, job, row := conversions.trial_row(trial, job.target))
                row.part, row.key, job.parts = part, self._stand_ins[part].key, list(map(asdict, parts))
        except (LeaseLost, StorageError) as error:
            self._attempt.interrupt(error)

    def on_progress(self, parts: list[Part]) -> None:
        with self._attempt.writing() as (_, job):
            job.parts = list(map(asdict, parts))

    def on_linked(self, model: Built) -> None:
        with self._attempt.writing() as (session, job):
            leases.keep(session, job, conversions.checkpoint(self._whole(model)))

    def _whole(self, model: Built) -> Built:
        return replace(model, bundle=b"".join(Bundle.read(model.bundle).stream([self._weights.path.read_bytes()])))

    def _stand_in(self, job: tables.Job, task: KernelTask) -> tables.Job:
        """The job that a kernel would have had by itself. It is never stored."""
        subject = subject_of(parse(task.source, {}), task.source, {}, task.target, task.rewrites)
        shared = {
            column: getattr(job, column) for column in ("id", "device", "device_kind", "threads", "compiler_version")
        }
        return tables.Job(**subject, **shared, key=kernel_key(task, self._attempt.device), shared=True, seconds_used=0)
