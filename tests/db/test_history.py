from sqlalchemy import event

from db import history, jobs, leases, seeds
from db.paging import Slice
from db.tables import Search
from tests.db.acts import KINDS, begin, get, measure, tuned
from tests.service.seeding import DEVICE, seed

OTHER = DEVICE | {"kind": "other"}


def costs(database, query, lease):
    with database.read() as session:
        return [trial.cost for trial in query(session, Search.of(get(database, lease.job_id)))]


def test_earlier_trials_are_the_best_and_then_the_latest(database, monkeypatch):
    monkeypatch.setattr(history, "BEST_EARLIER", 2)
    monkeypatch.setattr(history, "RECENT_EARLIER", 3)
    measure(database, begin(database), 1.0, 7.0, 8.0, None, 2.0, 9.0)
    measure(database, begin(database, size=65), 0.1)
    measure(database, begin(database, shared=False), 0.2)
    lease = begin(database)
    measure(database, lease, 0.3)
    assert costs(database, history.earlier, lease) == [1.0, 2.0, 9.0, None]
    assert costs(database, history.own, lease) == [0.3]


def winners(session, search):
    return [seed.trial for seed in seeds.seeds(session, search)]


def test_seeds_are_the_winners_of_the_nearest_shapes(database, monkeypatch):
    monkeypatch.setattr(seeds, "SEEDS", 4)
    for size in (8, 60, 64, 128, 4096):
        tuned(database, float(size), size=size)
    tuned(database, 0.5, size=64, device=OTHER)
    tuned(database, 0.1, size=63, family="another")
    assert costs(database, winners, begin(database, size=64)) == [0.5, 60, 128, 8]


def test_training_is_recent_successes_on_this_kind_of_device(database, monkeypatch):
    monkeypatch.setattr(history, "TRAINING", 3)
    measure(database, begin(database, size=8), 1.0, 2.0, None, 3.0, 4.0)
    measure(database, begin(database, device=OTHER), 5.0)
    assert costs(database, history.training, begin(database)) == [2.0, 3.0, 4.0]


def test_no_frequent_query_scans_a_growing_table(database):
    seed(database, 300, 10)
    job, statements = get(database, begin(database).job_id), []

    def note(_connection, _cursor, statement, parameters, *_):
        statements.append((statement, parameters))

    event.listen(database.engine, "before_cursor_execute", note)
    with database.read() as session:
        for query in (history.own, history.earlier, seeds.seeds, history.training):
            query(session, Search.of(job))
        leases.next_job(session, KINDS, short_only=False)
        jobs.queue_length(session)
        jobs.find(session, Slice(10), state="failed")
        event.remove(database.engine, "before_cursor_execute", note)
        connection = session.connection()
        if not database.sqlite:
            connection.exec_driver_sql("SET enable_seqscan = off")
        explain = "EXPLAIN QUERY PLAN" if database.sqlite else "EXPLAIN"
        plans = [
            row[-1] for sql, values in statements for row in connection.exec_driver_sql(f"{explain} {sql}", values)
        ]
    assert len(statements) == 8
    assert not [line for line in plans if line.startswith("SCAN") or "Seq Scan" in line]
