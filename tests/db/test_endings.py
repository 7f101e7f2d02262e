from concurrent.futures import ThreadPoolExecutor

from db import deleting, jobs, kernels, tables
from db.paging import Slice
from tests.db.acts import add, begin, cancel, finish, get, measure, tuned
from tests.service.seeding import STEPS


def stored(database, best=None):
    with database.read() as session:
        return [kernel.id for kernel in kernels.find(session, Slice(100), best).items]


def test_the_best_changes_only_for_a_winner(database):
    first = tuned(database, 2.0, won=False)
    loser = tuned(database, 1.0, won=False)
    assert stored(database, best=True) == [first.kernel_id]
    assert (loser.kernel_id, loser.best["value"]) == (first.kernel_id, 2.0)
    winner = tuned(database, 1.5)
    assert stored(database, best=True) == [winner.kernel_id] == [winner.own_kernel_id]


def test_a_job_that_does_not_search_answers_with_its_own_kernel(database):
    first = tuned(database, 1.0)
    for job in (tuned(database, 5.0, won=False, schedule=STEPS), tuned(database, 5.0, won=False, max_trials=0)):
        assert job.kernel_id == job.own_kernel_id != first.kernel_id
    assert stored(database, best=True) == [first.kernel_id]


def test_a_kernel_with_its_own_layouts_is_never_a_best(database):
    job = tuned(database, 1.0, shared=False)
    assert (stored(database), stored(database, best=True)) == ([job.kernel_id], [])


def test_jobs_that_end_at_once_leave_one_best(database):
    held = [begin(database) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda lease: finish(database, lease, 1.0), held))
    assert (len(stored(database)), len(stored(database, best=True))) == (6, 1)


def test_cancelling_keeps_the_best_so_far_but_unseats_nothing(database):
    first = tuned(database, 2.0)
    lease = begin(database)
    measure(database, lease, 3.0, 1.0)
    job = cancel(database, lease.job_id)
    assert (job.state, job.best["value"]) == ("cancelled", 1.0)
    assert get(database, job.kernel_id, tables.Kernel).cost["value"] == 1.0
    assert stored(database, best=True) == [first.kernel_id]
    assert get(database, job.id, tables.Checkpoint) is None


def test_cancelling_a_queued_or_ended_job(database):
    queued = cancel(database, add(database).id)
    assert (queued.state, queued.kernel_id) == ("cancelled", None)
    assert cancel(database, tuned(database, 1.0).id).state == "succeeded"


def test_deleting_jobs_keeps_best_kernels_and_those_in_use(database):
    first, pointing, last = tuned(database, 3.0), tuned(database, 4.0, won=False), tuned(database, 1.0)

    def remove(*doomed):
        for job in doomed:
            deleting.delete_job(database, job)
        with database.read() as session:
            assert not any(jobs.trials(session, job.id, Slice(1)).items for job in doomed)

    remove(first, last)
    assert stored(database) == [last.kernel_id, pointing.own_kernel_id, first.kernel_id]
    remove(pointing)
    assert stored(database) == [last.kernel_id]
    assert get(database, last.kernel_id, tables.Kernel).existing_job_id is None
    assert add(database).id > last.id
