"""Made-up rows, for tests and benchmarks of a database that has been in use."""

import random
import time
from dataclasses import asdict

from sqlalchemy import func, insert, select, text

from compiler.machine import AVX2
from db import tables
from tuner.records import Device

DEVICE = asdict(Device("cpu", "made-up", "A made-up processor", 4, AVX2, 5e10, 2e10))
STEPS = [{"op": "split", "stage": "Y", "loop": "i", "factor": 8}]


def job_columns(size=64, **changes):
    return {
        "kind": "operator",
        "name": "double",
        "definition": "def double(A: f32[N]):\n    Y[i:N] = A[i] * 2\n    return Y",
        "params": {"N": size},
        "inputs": [{"name": "A", "dtype": "f32", "shape": [size], "const": False}],
        "outputs": [{"name": "Y", "dtype": "f32", "shape": [size], "const": False}],
        "computation": f"double-{size}",
        "family": "double",
        "sizes": [size, size],
        "flops": size,
        "bytes_moved": 8 * size,
        "target": "cpu",
        "rewrites": True,
        "request": {},
        "label": f"double cpu f32 {size}",
        "max_trials": 100,
        "max_seconds": 60,
        "seed": 0,
        "short": False,
        "shared": True,
    } | changes


def seed(database, jobs, trials_each, device=DEVICE, compiler_version=1):
    """Add finished jobs of a thousand keys, with their trials but no kernels, and give their ids."""
    chance, now = random.Random(0), time.time()
    placed = {"device_kind": device["kind"], "compiler_version": compiler_version}
    ended = {"state": "succeeded", "stopped": "trials", "created_at": now, "started_at": now, "finished_at": now}
    ended |= {"best": {"value": 1e-3, "unit": "seconds", "spread": 0.01}, "device": device, "threads": 4}
    ended |= {"baseline": {"value": 9e-3, "unit": "seconds", "spread": 0.01}, "trials_done": trials_each}
    features = [round(chance.random(), 4) for _ in range(24)]

    def trial(job, number):
        cost = 1e-3 * (1 + chance.expovariate(0.5))
        found = {"cost": cost, "unit": "seconds", "spread": 0.01, "predicted": cost * chance.uniform(0.7, 1.3)}
        where = {"job_id": job, "number": number, "key": f"key-{job % 1000}", "seconds": number / 4}
        made = {"source_digest": f"{chance.getrandbits(64):x}", "schedule": STEPS, "choices": {}, "features": features}
        return {"state": "succeeded", **placed, **found, **where, **made}

    with database.write(exclusive=True) as session:
        first = (session.scalar(select(func.max(tables.Job.id))) or 0) + 1
        ids, batch = range(first, first + jobs), max(10_000 // max(trials_each, 1), 1)
        for start in range(0, jobs, batch):
            part = ids[start : start + batch]
            rows = [job_columns(id % 1000 + 1, id=id, key=f"key-{id % 1000}", **placed, **ended) for id in part]
            session.execute(insert(tables.Job.__table__), rows)
            if trials_each:
                rows = [trial(id, number + 1) for id in part for number in range(trials_each)]
                session.execute(insert(tables.Trial.__table__), rows)
        if not database.sqlite:
            session.execute(text(f"SELECT setval('jobs_id_seq', {ids[-1]})"))
            session.execute(text("ANALYZE"))
    return ids
