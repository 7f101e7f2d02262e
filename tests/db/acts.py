"""The steps of a job's life, each in its own transaction."""

from random import Random

from db import blobs, endings, jobs, leases, tables
from tests.service.seeding import DEVICE, STEPS, job_columns
from tuner.records import HashedFile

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


def found(cost, weights_id=None):
    cost = {"value": cost, "unit": "seconds", "spread": 0.0}
    return tables.Checkpoint(cost=cost, schedule=STEPS, bundle=b"zip", weights_id=weights_id)


def measure(database, lease, *costs):
    for cost in costs:
        made = {"source_digest": str(cost), "schedule": STEPS, "choices": {}, "features": [float("inf")]}
        trial = tables.Trial(state="succeeded" if cost else "wrong", cost=cost, **made)
        with database.write() as session:
            job = leases.hold(session, lease)
            leases.add_trial(session, job, trial, tables.Search.of(job))
            if cost:
                leases.keep(session, job, found(cost))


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


def random_file(folder, seed, size=blobs.CHUNK_BYTES * 5 // 2):
    (path := folder / f"file-{seed}").write_bytes(Random(seed).randbytes(size))
    return HashedFile.of(path)


def stored_model(database, weights, size=64):
    """The kernel of a model's job that has ended."""
    with blobs.storing(database, [weights]) as blob_ids:
        lease = begin(database, size, kind="model")
        with database.write(exclusive=True) as session:
            job = leases.hold(session, lease)
            endings.succeed(session, job, found(1.0, *blob_ids(session)), True, "trials")
    return get(database, job.kernel_id, tables.Kernel)


def weights_of(database, kernel):
    with database.read() as session:
        blob = session.get(tables.Blob, session.get(tables.Kernel, kernel.id).weights_id)
    return b"".join(blobs.read(database, blob))
