"""One kernel's job, from its task to its outcome, and the key under which its kernels are stored."""

import gc
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import compiler
from compiler.frontend import computation_key
from compiler.ranges import ranges_of
from tuner.jobs.first_choices import source_digest
from tuner.jobs.ranged import RangedJob
from tuner.jobs.searching import KernelJob, Observer
from tuner.measure.bench import Bench
from tuner.records import Device, History, KernelTask, Outcome, Plan, Task
from tuner.reference import UncheckableError
from tuner.search import Guidance

__all__ = ["KernelJob", "Observer", "few_collections", "job_for", "kernel_key", "key_for", "run_job", "source_digest"]

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000  # lowering makes many small objects, and hardly any cycles


def kernel_key(task: KernelTask, device: Device) -> str:
    """Kernels with one key compute the same thing under the same conditions, so the fastest serves for all."""
    program, ranges = task.program(), ranges_of(task.params)
    typical = [ranges[size.name].typical for size in program.sizes]
    conditions = (json.dumps(typical) if any(typical) else "") + f" level {task.weights_level}" * bool(
        task.weights_level
    )
    return key_for(computation_key(program) + conditions, task, device)


def key_for(computation: str, task: Task, device: Device) -> str:
    parts = [computation, task.target, device.kind, task.threads, task.rewrites, compiler.VERSION]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def job_for(task: KernelTask) -> type[KernelJob]:
    return RangedJob if task.program().sizes else KernelJob


def run_job(
    task: KernelTask, plan: Plan, bench: Bench, history: History, observer: Observer, guidance: Guidance = Guidance.full
) -> Outcome:
    job = job_for(task)(task, plan, bench, history, observer, guidance)
    try:
        with few_collections():
            if plan.schedule is not None:
                return job.given(plan.schedule)
            return job.guess() if plan.trials == 0 else job.search()
    except UncheckableError as error:
        return Outcome(None, False, None, "single", str(error))


@contextmanager
def few_collections() -> Iterator[None]:
    """Run Python's garbage collector less often."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
