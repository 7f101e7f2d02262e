"""Bad requests, limits and access, against the application alone: no job runs."""

import json
import logging
import time
from multiprocessing.connection import Connection

import pytest

from db import tokens
from db.database import Database
from service import logs
from service.schemas import DEFAULT_TARGET
from tests.compiler.onnx.samples import classifier
from tests.postgres import free_port
from tests.service.application import application
from tests.service.scripted import request


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    limits = {"max_body_bytes": 20_000, "max_queued_jobs": 3, "max_trials": 50, "max_seconds": 30}
    with application(tmp_path_factory.mktemp("home"), **limits) as client:
        yield client


def refused(reply, status):
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    assert reply.json()["status"] == status
    return reply.json()


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/check", "/v1/kernels/lookup"])
def test_a_faulty_definition_gives_its_line_and_column(http, path):
    problem = refused(http.post(path, json={"source": "def f(A: f32[8]):\n    Y[i:8] = expp(A[i])\n    return Y"}), 422)
    assert (problem["line"], problem["column"]) == (2, 14) and "expp" in problem["detail"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "exactly one of source, operator and einsum"),
        (request(operator="matmul"), "exactly one of"),
        ({"operator": "matmull"}, "no operator 'matmull'; it has argmax"),
        ({"operator": "matmul", "params": {"Typo": 1}}, "Typo"),
        ({"operator": "matmul", "params": {"M": "8"}}, "params.M: Input should be a number"),
        ({"operator": "matmul", "params": {"M": True}}, "params.M: Input should be a number"),
        ({"operator": "matmul", "params": {"M": float("nan")}}, "M"),
        ({"operator": "matmul", "params": {"M": 10**400}}, "M"),
        ({"einsum": "ik,kj->ij", "params": {"i": 2, "j": 2}}, "k"),
        ({"source": "def f\ud800():"}, "source"),
        ({"source": "\0"}, "line 1"),
        (request(trails=5), "trails: there is no such field"),
        (request(target="tpu"), "'cpu', 'cuda'"),
        (request(trials=-1), "trials"),
        (request(trials=51), "limit of 50"),
        (request(seconds=31), "limit of 30"),
        (request(threads=0), "threads"),
        (request(schedule="fastest"), "legal choices: naive, injective"),
        (request(schedule={"op": "split"}), "a list of steps"),
        (request(schedule=[7]), "step 1"),
        (request(schedule="naive", start="naive"), "start needs a search"),
        ([], "must be a JSON object"),
    ],
)
def test_a_bad_request_names_its_cause(http, body, words):
    reply = http.post("/v1/jobs", content=json.dumps(body), headers={"content-type": "application/json"})
    assert words in refused(reply, 422)["detail"]


def test_a_body_that_is_not_json(http):
    headers = {"content-type": "application/json"}
    assert "not JSON" in refused(http.post("/v1/jobs", content="{", headers=headers), 400)["detail"]
    assert "application/json" in refused(http.post("/v1/jobs", data={"operator": "matmul"}), 422)["detail"]
    refused(http.post("/v1/jobs", content="[" * 9000, headers=headers), 400)


@pytest.mark.parametrize("field", ["schedule", "start"])
def test_an_illegal_step_is_named_with_the_legal_choices(http, field):
    steps = [{"op": "split", "stage": "C", "loop": loop, "factor": 6} for loop in ("i", "q")]
    problem = refused(http.post("/v1/jobs", json={"operator": "matmul", field: steps}), 422)
    assert (problem["step"], problem["position"]) == ("split", 1)
    assert "j" in problem["choices"] and "step 2 (split)" in problem["detail"]


def test_an_inexact_rewrite_needs_rewrites(http):
    body = {"operator": "conv2d", "schedule": [{"op": "rewrite", "stage": "Y", "rule": "winograd2"}]}
    assert http.post("/v1/check", json=body).status_code == 200
    assert "not exact" in refused(http.post("/v1/check", json=body | {"rewrites": False}), 422)["detail"]


def test_checking_describes_a_definition_and_makes_no_job(http):
    before = http.get("/v1/jobs").json()
    library = http.post("/v1/check", json={"operator": "matmul", "params": {"M": 3}}).json()
    einsum = http.post("/v1/check", json={"einsum": "ik,kj->ij", "params": {"i": 3, "j": 256, "k": 256}}).json()
    assert library["outputs"] == [{"name": "C", "dtype": "f32", "shape": [3, 256], "const": False}]
    assert (library["flops"], library["computation"]) == (2 * 3 * 256 * 256, einsum["computation"])
    assert http.get("/v1/jobs").json() == before


def test_the_library_and_targets_are_listed(http):
    first = http.get("/v1/operators", params={"page_size": 20}).json()
    rest = http.get("/v1/operators", params={"page_token": first["next_page_token"]}).json()
    listed = {operator["name"]: operator["params"] for operator in first["items"] + rest["items"]}
    assert len(listed) == 20 + len(rest["items"]) and listed["matmul"] == {"M": 256, "K": 256, "N": 256}
    reasons = {target["name"]: target["reason"] for target in http.get("/v1/targets").json()["items"]}
    assert next(iter(reasons)) == DEFAULT_TARGET
    assert (reasons["cpu"], reasons["rocm"]) == ("no worker has a cpu device", "no worker has a rocm device")


@pytest.mark.parametrize("path", ["jobs/12345", "jobs/abc/trials", f"jobs/{'9' * 30}", "kernels/²/bundle", "nowhere"])
def test_what_is_not_there(http, path):
    refused(http.get(f"/v1/{path}"), 404)


def test_too_large_a_body_is_refused_however_it_is_sent(http):
    refused(http.post("/v1/jobs", json={"source": "#" * 20_000}), 413)
    refused(http.post("/v1/jobs", content=iter([b" " * 15_000] * 2)), 413)


def test_jobs_wait_for_a_worker_up_to_the_queues_limit(http):
    jobs = [http.post("/v1/jobs", json=request(target=target)).json() for target in ("cpu", "cpu", "cuda")]
    assert [(job["state"], job["trials"], job["seconds"]) for job in jobs] == [("queued", 50, 30)] * 3
    assert [job["has_thread_pool"] for job in jobs] == [True, True, False]
    assert "cpu worker" in jobs[0]["waiting_for"] and "cuda worker" in jobs[2]["waiting_for"]
    assert refused(reply := http.post("/v1/jobs", json=request()), 429) and reply.headers["retry-after"]
    metrics = http.get("/metrics").text
    assert 'tilewright_jobs{state="queued"} 3.0' in metrics and 'route="submit_job",status="429"} 1.0' in metrics
    [named] = http.get("/v1/history").json()["items"]
    assert (named["name"], named["jobs"], named["computations"]) == ("quick", 3, 3)
    assert http.post(f"/v1/jobs/{jobs[0]['id']}/cancel").json()["waiting_for"] is None
    assert http.post("/v1/jobs", json=request()).status_code == 202


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "foreign.example"}, 403),
        ({"host": "127.0.0.1.foreign.example"}, 403),
        ({"host": "[::1"}, 403),
        ({"origin": "http://foreign.example"}, 403),
        ({"origin": "http://127.0.0.1:3000"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_without_tokens_foreign_pages_are_refused(http, headers, status):
    assert [http.get(path, headers=headers).status_code for path in ("/v1/jobs", "/")] == [status, status]


def test_tokens_give_access_until_they_are_revoked(tmp_path):
    with application(tmp_path) as http:
        with http.database.write() as session:
            reader, writer = (tokens.create(session, name, name == "reader") for name in ("reader", "writer"))

        def statuses(token):
            headers = {"host": "team.example"} | ({"authorization": f"Bearer {token}"} if token else {})
            asks = [("GET", "/v1/jobs"), ("GET", "/metrics"), ("POST", "/v1/kernels/lookup"), ("DELETE", "/v1/jobs/1")]
            return [
                http.request(*ask, headers=headers).status_code for ask in [*asks, ("GET", "/"), ("GET", "/healthz")]
            ]

        closed = [401, 401, 401, 401, 200, 200]
        assert statuses(None) == statuses("tw_wrong") == closed
        assert statuses(reader) == [200, 200, 422, 403, 200, 200]
        assert statuses(writer) == [200, 200, 422, 404, 200, 200]
        with http.database.write() as session:
            assert tokens.revoke(session, "reader") and tokens.revoke(session, "writer")
        assert statuses(writer) == statuses(None) == closed
        assert not any(writer.encode() in file.read_bytes() for file in tmp_path.glob("*.db*"))


def test_a_server_off_loopback_stays_closed_with_no_tokens_left(tmp_path):
    with application(tmp_path, host="team.example") as http:  # nothing listens
        assert http.get("/v1/jobs").headers["www-authenticate"] == "Bearer"


def test_an_analysis_may_take_any_time(tmp_path, monkeypatch):
    """Each wait for the compiler's process seems to last an hour, and the first hundred end with no answer."""
    hours, poll, clocks = 0, Connection.poll, {name: getattr(time, name) for name in ("monotonic", "time")}

    def slow_poll(connection, timeout=0.0):
        nonlocal hours
        hours += 1
        return hours > silent_until and poll(connection, timeout)

    with application(tmp_path) as http, monkeypatch.context() as patch:
        patch.setattr(Connection, "poll", slow_poll)
        for name, clock in clocks.items():
            patch.setattr(time, name, lambda clock=clock: clock() + 3600 * hours)
        model = {"model": ("net.onnx", classifier().SerializeToString())}
        for path, sent in {
            "/v1/jobs": {"json": request()},
            "/v1/models": {"files": model, "data": {"options": '{"params": {"batch": 3}}'}},
        }.items():
            silent_until = hours + 100
            assert http.post(path, **sent).status_code == 202 and hours > silent_until


def test_a_database_that_is_down_is_a_503(tmp_path):
    with application(tmp_path, Database(f"postgresql://127.0.0.1:{free_port()}/down")) as http:
        assert all(
            "database is unavailable" in refused(http.get(path), 503)["detail"] for path in ("/healthz", "/v1/jobs")
        )


def test_a_log_line_is_one_line_with_its_fields():
    record = logging.makeLogRecord({"msg": "job accepted", "levelname": "INFO", "job": 7, "operator": "a\nb"})
    assert json.loads(logs.Formatter(as_json=True).format(record)).items() >= {"job": 7, "level": "info"}.items()
    assert logs.Formatter(as_json=False).format(record).endswith(r'job accepted job=7 operator="a\nb"')
