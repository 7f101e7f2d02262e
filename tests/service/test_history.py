"""What the server states of a key's best, of the delivered trial, and of what a search for words finds."""

import pytest

from db import endings, tables
from tests.service.application import application
from tests.service.scripted import cost_of, request
from tests.service.seeding import DEVICE, job_columns


def bests(server, job):
    return list(server.client.items("bests", computation=job.computation))


def test_history_holds_each_change_of_the_best_and_outlives_the_jobs(scripted):
    asked = request("remembered", trials=3)
    first, slower, given, faster = (
        scripted.client.wait(scripted.client.submit(**asked | changes))
        for changes in ({"seed": 10}, {"seed": 20}, {"seed": 15, "schedule": "naive"}, {"seed": 0})
    )
    changes = [(each.job_id, each.best.cost, each.gain) for each in bests(scripted, first)]
    assert changes == [(first.id, cost_of(10), None), (faster.id, cost_of(0), pytest.approx(2))]
    assert scripted.client.kernel(given.kernel_id).best_id == faster.kernel_id

    for job in first, slower, given, faster:
        scripted.http.delete(f"/v1/jobs/{job.id}").raise_for_status()
    assert [(each.job_id, each.kernel_id) for each in bests(scripted, first)] == [
        (None, None),
        (None, faster.kernel_id),
    ]
    assert [(each.name, each.jobs) for each in scripted.client.items("history", q="remem")] == [("remembered", 0)]
    scripted.client.delete_kernel(faster.kernel_id)
    again = scripted.client.wait(scripted.client.submit(**asked))
    assert [each.job_id for each in bests(scripted, again)] == [again.id]


@pytest.mark.parametrize(("unit", "best"), [("packets", 11_873), ("seconds", 12_927)])
def test_a_cancelled_jobs_lower_count_becomes_the_best_but_a_time_would_need_a_race(tmp_path, unit, best):
    with application(tmp_path) as http:
        placed = {"key": "k", "device": DEVICE, "device_kind": "made-up", "threads": 1, "compiler_version": 1}
        with http.database.write(exclusive=True) as session:
            for value in 12_927, 11_873, 13_000:
                session.add(job := tables.Job(**job_columns(), **placed))
                session.flush()
                cost = {"value": value, "unit": unit, "spread": 0}
                session.add(tables.Checkpoint(job_id=job.id, cost=cost, schedule=[], bundle=b""))
                endings.cancel(session, job)
        assert [each["cost"] for each in http.get("/v1/kernels?best=true").json()["items"]] == [best]
        line = [each["best"]["cost"] for each in http.get("/v1/bests?computation=double-64").json()["items"]]
        assert line == sorted({12_927, best}, reverse=True)


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("f32[128, 64]", [128]),
        ("A f32[128,64]", [128]),
        ("128x64", [128]),
        ("f32 1128×64, 64×8", [1128]),
        ("28x64", []),
        ("f32[128, 8]", [128]),
        ("MATMUL 64x8", [1128, 128]),
        ("M=128", [128]),
        ("M=12", []),
        ("% _", []),
    ],
)
def test_a_shape_or_a_parameter_is_found_as_a_page_writes_it_and_only_whole(searchable, words, found):
    assert [job["params"]["M"] for job in searchable.get("/v1/jobs", params={"q": words}).json()["items"]] == found


@pytest.fixture(scope="module")
def searchable(tmp_path_factory, new_database_url):
    source = "def matmul(A: f32[M, 64], B: f32[64, 8]):\n    Y[i:M, j:8] = sum[k:64](A[i, k] * B[k, j])\n    return Y"
    with application(tmp_path_factory.mktemp("searchable"), database_url=new_database_url()) as http:
        for rows in 128, 1128:
            http.post("/v1/jobs", json={"source": source, "params": {"M": rows}}).raise_for_status()
        yield http
