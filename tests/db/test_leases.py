from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from db import jobs, leases, tables
from db.columns import Now
from db.paging import Slice
from tests.db.acts import KINDS, add, begin, cancel, claim, finish, get, measure


def next_id(database, kinds=KINDS, short_only=False, reserved=None):
    with database.read() as session:
        job = leases.next_job(session, kinds, short_only, reserved)
        return job and job.id


def expire(database):
    with database.write() as session:
        session.execute(update(tables.Job).values(lease_until=Now() - 1))


def test_of_many_claimants_one_wins(database):
    job = add(database)
    with ThreadPoolExecutor(8) as pool:
        won = [lease for lease in pool.map(lambda _: claim(database, job), range(8)) if lease]
    assert won == [leases.Lease(job.id, 1)]
    assert (get(database, job.id).state, get(database, job.id).threads) == ("running", 4)


def test_a_job_is_free_again_only_once_its_lease_runs_out(database):
    lease = begin(database)
    assert next_id(database) is None
    assert claim(database, get(database, lease.job_id)) is None
    expire(database)
    assert next_id(database) == lease.job_id


def test_a_search_that_was_replaced_can_write_nothing(database):
    stale = begin(database)
    measure(database, stale, 3.0)
    expire(database)
    fresh = claim(database, get(database, stale.job_id))
    with pytest.raises(leases.LeaseLost):
        measure(database, stale, 1.0)
    with pytest.raises(leases.LeaseLost):
        finish(database, stale, 1.0)
    measure(database, fresh, 2.0)
    with database.read() as session:
        trials = jobs.trials(session, fresh.job_id, Slice(10)).items
    assert [(trial.number, trial.cost) for trial in trials] == [(1, 3.0), (2, 2.0)]


def test_a_cancelled_job_takes_no_more_trials(database):
    lease = begin(database)
    cancel(database, lease.job_id)
    with pytest.raises(leases.LeaseLost):
        measure(database, lease, 1.0)


def test_the_checkpoint_never_gets_worse(database):
    lease = begin(database)
    measure(database, lease, 2.0, 1.0, None, 3.0)
    assert get(database, lease.job_id, tables.Checkpoint).cost["value"] == 1.0
    assert get(database, lease.job_id).trials_done == 4


def test_the_oldest_job_that_can_be_served_comes_first(database):
    gpu, elsewhere = add(database, target="cuda"), add(database, device_kind="other")
    long, short = add(database), add(database, short=True)
    assert next_id(database) == long.id
    assert next_id(database, short_only=True) == short.id
    assert next_id(database, [("cpu", "other")]) == elsewhere.id
    assert next_id(database, [*KINDS, ("cuda", "any")]) == gpu.id
    assert next_id(database, []) is None


def test_a_reserved_job_is_its_makers_alone_until_the_lease_runs_out(database):
    job = add(database, lease_until=leases.expiry())
    assert (next_id(database), next_id(database, reserved=[]), next_id(database, reserved=[job.id])) == (
        None,
        None,
        job.id,
    )
    expire(database)
    assert next_id(database) == job.id
