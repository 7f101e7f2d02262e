"""The life of a job, on both engines."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.service.processes import alive, eventually
from tests.service.scripted import BASELINE, cost_of, request


def run(server, *script, **fields):
    return server.client.wait(server.client.submit(**request(*script, **fields)))


def under_way(server, trials=1, **fields):
    job = server.client.submit(**request("slow", **{"seconds": 600} | fields))
    return eventually(lambda: (now := server.client.job(job)).trials_done >= trials and now)


def test_a_job_from_submission_to_its_kernel(scripted):
    reply = scripted.http.post("/v1/jobs", json=(body := request(trials=5, threads=3)))
    assert reply.status_code == 202
    job = scripted.http.get(reply.headers["location"], params={"wait": 60}).json()
    assert job["id"] == reply.json()["id"] and job["request"] == body
    assert (job["state"], job["trials_done"], job["stopped"], job["error"]) == ("succeeded", 5, "trials", None)
    assert job["best"] == {"cost": cost_of(0), "unit": "seconds", "spread": 0.01}
    assert (job["baseline"]["cost"], job["speedup"], job["progress"]) == (BASELINE, 10, 1)

    kernel = scripted.client.kernel(job["kernel_id"])
    size, path = body["params"]["N"], f"/v1/kernels/{kernel.id}"
    assert (kernel.is_best, kernel.threads, kernel.definition, kernel.key) == (True, 3, body["source"], job["key"])
    assert kernel.gbps == pytest.approx(8 * size / 0.1 / 1e9)
    assert kernel.roofline.share == pytest.approx(kernel.gbps / kernel.roofline.peak_gbps)
    assert scripted.http.get(f"{path}/source").text == "0.1"
    assert scripted.http.get(f"{path}/schedule").json() == []
    assert scripted.http.get(f"{path}/bundle").headers["content-type"] == "application/zip"


def test_trials_page_by_page_and_as_a_series(scripted):
    job = run(scripted, trials=7)
    trials = list(scripted.client.items(f"jobs/{job.id}/trials", page_size=3))
    assert [trial.number for trial in trials] == [1, 2, 3, 4, 5, 6, 7]
    assert [trial.number for trial in scripted.client.items(f"jobs/{job.id}/trials", state="wrong")] == [2, 6]
    assert scripted.http.get(f"/v1/jobs/{job.id}/trials/2").json() == trials[1]
    assert (trials[1].cost, trials[1].error) == (None, "a\\0b\\udc80")
    series = scripted.http.get(f"/v1/jobs/{job.id}/series", params={"after": 4}).json()
    for column in ("number", "state", "cost", "predicted", "seconds", "error"):
        assert series[column] == [trial[column] for trial in trials[4:]]
    assert series["seconds"] == sorted(series["seconds"]) and series["seconds"][-1] <= job.seconds_used


@pytest.mark.parametrize(
    ("given", "ceilings"),
    [
        ({}, (100, 60)),
        ({"trials": 3}, (3, 86400)),
        ({"seconds": 0.1}, (100_000, 0.1)),
        ({"trials": 2, "seconds": 9}, (2, 9)),
    ],
)
def test_giving_one_ceiling_lifts_the_other(scripted, given, ceilings):
    job = scripted.client.submit(**request(**given))
    assert (job.trials, job.seconds) == ceilings
    scripted.client.cancel(job)


def test_which_kernel_a_job_answers_with(scripted):
    first = run(scripted, size=9001, trials=1, seed=5)
    worse = run(scripted, size=9001, trials=1, seed=7)
    guess = run(scripted, size=9001, trials=0, seed=8)
    given = run(scripted, size=9001, schedule="naive", seed=9)
    better = run(scripted, size=9001, trials=1, seed=2)
    assert worse.kernel_id == first.kernel_id != worse.own_kernel_id
    assert [job.best.cost for job in (worse, guess, given, better)] == [cost_of(seed) for seed in (5, 8, 9, 2)]
    assert (guess.trials_done, guess.baseline, given.trials_done) == (0, None, 1)
    assert [kernel.id for kernel in scripted.client.items("kernels", key=first.key, best=True)] == [better.kernel_id]


@pytest.mark.parametrize(("slow_seed", "quick_seed"), [(1, 5), (5, 1)])
def test_a_best_stored_meanwhile_is_met_head_to_head(scripted, slow_seed, quick_seed):
    slow = under_way(scripted, size=9010 + slow_seed, seed=slow_seed, seconds=1)
    run(scripted, size=9010 + slow_seed, seed=quick_seed, trials=1)
    assert scripted.client.wait(slow).best.cost == pytest.approx(cost_of(1), rel=0.02)
    [best] = scripted.client.items("kernels", key=slow.key, best=True)
    assert best.cost == pytest.approx(cost_of(1), rel=0.02)


def test_lookup_is_blind_to_names_and_never_tunes(scripted):
    def lookup(**fields):
        source = "def other(X: f32[9020]):\n    Z[k:9020] = X[k] * 2\n    return Z"
        return scripted.http.post("/v1/kernels/lookup", json={"source": source, **fields})

    assert lookup().status_code == 404
    job = run(scripted, size=9020, trials=1)
    assert (lookup().json()["id"], lookup().json()["inputs"][0]["name"]) == (job.kernel_id, "X")
    assert lookup(threads=job.threads, device=job.device.kind).status_code == 200
    for other in ({"threads": job.threads + 1}, {"rewrites": False}, {"device": "other"}, {"target": "cuda"}):
        assert lookup(**other).status_code == 404
    assert next(scripted.client.items("jobs")).id == job.id


def test_cancel_ends_the_job_at_once_and_keeps_its_best(scripted):
    job = scripted.client.cancel(under_way(scripted, trials=3))
    assert (job.state, job.stopped) == ("cancelled", "cancelled")
    assert scripted.client.kernel(job.kernel_id).cost == job.best.cost
    run(scripted, trials=50)
    assert scripted.client.job(job) == job


def test_a_short_job_passes_long_ones(scripted):
    running = under_way(scripted)
    waiting = scripted.client.submit(**request(trials=99))
    assert run(scripted, trials=3).state == "succeeded"
    assert [scripted.client.job(job).state for job in (running, waiting)] == ["running", "queued"]
    scripted.client.cancel(running)
    assert scripted.client.wait(waiting).state == "succeeded"


def test_held_replies_do_not_hold_threads(scripted):
    job = under_way(scripted)

    async def crowd():
        async with httpx.AsyncClient(base_url=scripted.url, timeout=60) as http:
            held = [asyncio.create_task(http.get(f"/v1/jobs/{job.id}?wait=600")) for _ in range(60)]
            await asyncio.sleep(0.3)
            assert not any(task.done() for task in held)
            await http.post(f"/v1/jobs/{job.id}/cancel")
            return {reply.json()["state"] for reply in await asyncio.gather(*held)}

    assert asyncio.run(crowd()) == {"cancelled"}


def test_an_idempotency_key_makes_one_job(scripted):
    body = request(trials=1)
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: scripted.client.submit(**body, idempotency_key="once").id, range(6)))
    assert len(ids) == 1
    reply = scripted.http.post("/v1/jobs", json=body | {"seed": 1}, headers={"Idempotency-Key": "once"})
    assert reply.status_code == 422 and "different request" in reply.json()["detail"]


@pytest.mark.parametrize(("script", "cause"), [("raises", "KeyError('oops')"), ("fills_disk", "the disk is full")])
def test_a_fault_in_the_search_fails_the_job_with_its_cause(scripted, script, cause):
    job = run(scripted, script)
    assert job.state == "failed" and cause in job.error


def test_a_killed_search_resumes_from_its_trials(scripted):
    job = scripted.client.submit(**request("slow", trials=24))
    eventually(lambda: scripted.client.job(job).trials_done >= 3)
    doomed = scripted.searchers()
    for process in doomed:
        process.kill()
    assert scripted.client.wait(job).state == "succeeded"
    trials = scripted.client.items(f"jobs/{job.id}/trials")
    assert [trial.source_digest for trial in trials] == [f"source {number}" for number in range(1, 25)]
    assert not alive(doomed)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"target": "cuda"}, "no worker has a cuda device"), ({"device": "abacus"}, "of kind abacus")],
)
def test_a_job_that_nobody_can_serve_fails_at_once(scripted, fields, cause):
    job = scripted.client.submit(**request(**fields))
    assert job.state == "failed" and cause in job.error


def test_lists_filter_and_page_by_key(scripted):
    made = [run(scripted, "listed", size=size, trials=1).id for size in (7001, 7002, 7003)]
    first = scripted.http.get("/v1/jobs", params={"name": "listed", "page_size": 2}).json()
    run(scripted, "listed", trials=1)
    rest = scripted.http.get("/v1/jobs", params={"name": "listed", "page_token": first["next_page_token"]}).json()
    assert [job["id"] for job in first["items"] + rest["items"]] == made[::-1] and rest["next_page_token"] is None
    assert [job.id for job in scripted.client.items("jobs", q="LISTED 7002", state="succeeded")] == [made[1]]
    assert not list(scripted.client.items("jobs", q="%")) and not list(scripted.client.items("jobs", name="\0"))


def test_a_deleted_kernel_is_gone_and_its_job_stays(scripted):
    job = run(scripted, size=9030, trials=1)
    again = under_way(scripted, size=9030)
    assert scripted.http.delete(f"/v1/kernels/{job.kernel_id}").status_code == 409
    own_id = scripted.client.cancel(again).own_kernel_id
    scripted.client.delete_kernel(job.kernel_id)
    assert scripted.http.delete(f"/v1/kernels/{job.kernel_id}").status_code == 404
    assert [kernel.id for kernel in scripted.client.items("kernels", key=job.key)] == [own_id]
    assert (scripted.client.job(job).state, scripted.client.job(job).kernel_id) == ("succeeded", None)
    assert scripted.client.kernel(run(scripted, size=9030, trials=1).kernel_id).is_best


def test_deleting_and_pruning_leave_best_kernels(scripted):
    done, running = run(scripted, trials=1), under_way(scripted)
    assert scripted.http.delete(f"/v1/jobs/{running.id}").status_code == 409
    assert scripted.http.delete(f"/v1/jobs/{done.id}").status_code == 204
    assert scripted.http.get(f"/v1/jobs/{done.id}").status_code == 404
    kept = run(scripted, trials=1)
    assert scripted.client.prune(older_than_days=1) == 0 < scripted.client.prune(older_than_days=0)
    assert [job.id for job in scripted.client.items("jobs")] == [running.id]
    assert all(scripted.client.kernel(job.kernel_id).job_id is None for job in (done, kept))
    scripted.client.cancel(running)
