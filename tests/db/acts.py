"""The steps of a job's life, each in its own transaction."""

from db import endings, jobs, leases, tables
from tests.service.seeding import DEVICE, STEPS, job_columns

KINDS = [("cpu", DEVICE["kind"])]


def add(database, size=64, **columns):
    with database.write() as session:
        return jobs.add(session, tables.Job(**job_columns(size, **columns)))


def get(database, id, table=tables.Job):
    with database.read() as session:
        return session.get(table, id)


def claim(database, job, device=DEVICE):
    with database.write() as session:
        return leases.claim(session, job, device)


def begin(database, size=64, device=DEVICE, **columns):
    job = add(database, size, key=f"{size}-{device['kind']}", compiler_version=1, **columns)
    return claim(database, job, device)


def found(cost):
    return tables.Checkpoint(cost={"value": cost, "unit": "seconds", "spread": 0.0}, schedule=STEPS, bundle=b"zip")


def measure(database, lease, *costs):
    for cost in costs:
        made = {"source_digest": str(cost), "schedule": STEPS, "choices": {}, "features": [float("inf")]}
        trial = tables.Trial(state="succeeded" if cost else "wrong", cost=cost, **made)
        with database.write() as session:
            job = leases.hold(session, lease)
            leases.add_trial(session, job, trial)
            leases.keep(session, job, found(cost) if cost else None)


def finish(database, lease, cost, won=True):
    with database.write(exclusive=True) as session:
        job = leases.hold(session, lease)
        endings.succeed(session, job, found(cost), won, "trials")
        return job


def tuned(database, cost, won=True, **options):
    lease = begin(database, **options)
    measure(database, lease, cost * 2, cost)
    return finish(database, lease, cost, won)


def cancel(database, id):
    with database.write(exclusive=True) as session:
        job = session.get(tables.Job, id)
        endings.cancel(session, job)
        return job
