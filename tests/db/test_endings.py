from concurrent.futures import ThreadPoolExecutor

from db import deleting, endings, jobs, kernels, leases, tables
from db.paging import Slice
from tests.db.acts import add, begin, cancel, finish, found, get, measure, tuned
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


def begin_model(database, number, *sizes):
    """A running job that has tuned a layer of each size, and beaten whatever was stored for it."""
    lease = begin(database, number, kind="model")
    with database.write(exclusive=True) as session:
        job, parts = leases.hold(session, lease), []
        for part, size in enumerate(sizes):
            subject = tables.Search.of(job).subject | {"kind": "operator"}
            search = tables.Search(job, subject, f"{size}-{job.device_kind}", part)
            incumbent = endings.incumbent_of(session, search)
            endings.offer(session, search, found(1.0), incumbent and incumbent.id)
            parts.append({"kernel_id": endings.incumbent_of(session, search).id})
        job.parts = parts
    return lease


def delete_model(database, job):
    """Give the sizes that the remaining kernels' keys stand for."""
    deleting.delete_kernel(database, get(database, job.kernel_id, tables.Kernel))
    return sorted({int(get(database, id, tables.Kernel).key.partition("-")[0]) for id in stored(database)})


def test_a_layers_kernels_go_with_its_last_model(database):
    first = finish(database, begin_model(database, 1001, *range(1, 61)), 1.0)
    second = finish(database, begin_model(database, 1002, 2, 70), 1.0)
    deleting.prune(database, 0)
    assert delete_model(database, first) == [2, 70, 1002]
    assert delete_model(database, second) == []


def test_a_layer_that_a_job_asked_for_by_itself_outlives_its_model(database):
    tuned(database, 2.0, size=1)
    model = finish(database, begin_model(database, 1001, 1, 2, 3, 4), 1.0)
    tuned(database, 2.0, won=False, size=2)
    tuned(database, 2.0, won=False, size=3, max_trials=0)
    deleting.prune(database, 0)
    assert delete_model(database, model) == [1, 2, 3]


def test_a_layer_that_an_unfinished_job_uses_outlives_its_model(database):
    model = finish(database, begin_model(database, 1001, 1, 2, 3), 1.0)
    begin(database, 1)
    lease = begin_model(database, 1002, 2)
    assert delete_model(database, model) == [1, 2]
    assert delete_model(database, finish(database, lease, 1.0)) == [1]
