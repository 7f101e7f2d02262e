"""Models through a real server and the real tuner."""

from contextlib import closing

import numpy as np
import onnx
import pytest
from sqlalchemy import func, select, update

import tilewright
from db import tables
from db.database import Database
from service.cli import main
from tests.compiler.onnx.building import written
from tests.compiler.onnx.samples import classified, classifier
from tests.postgres import free_port, new_database
from tests.service.processes import Server, Worker, eventually
from tilewright.client import ServiceError

BATCH = {"batch": 3}


def assert_runs(bundle, model):
    x = np.random.default_rng(0).standard_normal((3, model.graph.initializer[0].dims[0]), "f4")
    np.testing.assert_allclose(tilewright.load(bundle)(x=x)["y"], classified(model, x), rtol=1e-4)


def test_one_budget_is_shared_and_kernels_are_stored_for_the_next_model(server):
    model = classifier(40)
    job = server.client.wait(server.client.submit_model(model.SerializeToString(), BATCH, name="my net", trials=6))
    assert (job.state, job.kind, job.name, job.trials_done) == ("succeeded", "model", "my_net", 6)
    assert [(part.uses, part.reused) for part in job.parts] == [(2, False), (1, False)]
    for number, part in enumerate(job.parts):
        series = server.http.get(f"/v1/jobs/{job.id}/series", params={"part": number}).json()
        assert len(series["number"]) == part.trials
        assert server.client.lookup(server.client.kernel(part.kernel_id).definition)
    assert_runs(server.client.bundle(job.kernel_id), model)

    model.graph.initializer[0].raw_data = model.graph.initializer[1].raw_data
    retrained = server.client.wait(server.client.submit_model(model.SerializeToString(), BATCH, trials=0))
    assert [(part.kernel_id, part.reused) for part in retrained.parts] == [(part.kernel_id, True) for part in job.parts]
    assert_runs(server.client.bundle(retrained.kernel_id), model)


def test_a_cancelled_job_gives_its_last_checked_model(server):
    model = classifier(48)
    job, again = (
        server.client.submit_model(model.SerializeToString(), BATCH, seconds=600, idempotency_key="once") for _ in "12"
    )
    assert again.id == job.id
    eventually(lambda: server.client.job(job).best)
    ended = server.client.cancel(job)
    assert ended.state == "cancelled" and "tuning" not in [part.state for part in ended.parts]
    assert_runs(server.client.bundle(ended.kernel_id), model)


def test_a_job_on_a_worker_resumes_after_its_server_is_killed(tmp_path, postgres_url):
    model, address, url = classifier(), f"127.0.0.1:{free_port()}", new_database(postgres_url)
    with (
        Server(tmp_path / "server", "--cluster", address, database_url=url) as server,
        Worker(tmp_path / "worker", address),
        closing(Database(url)) as database,
    ):
        job = server.client.submit_model(model.SerializeToString(), BATCH, trials=10)
        eventually(lambda: server.client.job(job).trials_done >= 2)
        server.stop(kill=True)
        with database.write() as session:
            session.execute(update(tables.Job).values(lease_until=0))  # spares the test the wait
            assert session.get(tables.Job, int(job.id)).state == "running"
        ended = server.start().client.wait(job)
        trials = list(server.client.items(f"jobs/{job.id}/trials"))
        assert (ended.state, sum(part.trials for part in ended.parts)) == ("succeeded", 10)
        assert len({trial.source_digest for trial in trials}) == len(trials) == 10
        assert_runs(server.client.bundle(ended.kernel_id), model)
        with database.read() as session:
            assert session.scalar(select(func.count()).select_from(tables.Upload)) == 0


def test_bad_uploads_are_refused_with_their_causes(server):
    def refusal(content, params=None, **fields):
        with pytest.raises(ServiceError) as raised:
            server.client.submit_model(content, params, **fields)
        assert raised.value.status == 422
        return raised.value.problem

    good = classifier().SerializeToString()
    odd = written("net (float[2, 3, 3] x) => (float[2] y) { d = Det(x)  y = Hardmax(d) }").SerializeToString()
    assert [line.split()[0] for line in refusal(odd).unsupported] == ["Det", "Hardmax"]
    assert "missing: batch" in refusal(good).detail
    assert "damaged" in refusal(good[:-9], BATCH).detail
    assert "target" in refusal(good, BATCH, target="cuda").detail
    assert "multipart form" in server.http.post("/v1/models", content=good).json()["detail"]


def test_an_oversized_upload_is_refused(tmp_path):
    with Server(tmp_path, scripted=True, max_model_bytes=1000, max_body_bytes=1000) as server:
        for size in (1001, 100_000):
            with pytest.raises(ServiceError, match="limit") as raised:
                server.client.submit_model(bytes(size))
            assert raised.value.status == 413


def test_the_command_line_reads_external_weights_that_an_upload_may_not(server, tmp_path, capsys):
    path, out = tmp_path / "net.onnx", tmp_path / "net.zip"
    onnx.save(classifier(32), path, save_as_external_data=True, location="net.data", size_threshold=0)
    with pytest.raises(ServiceError, match="external files"):
        server.client.submit_model(path, BATCH)

    assert main(["show", str(path), "-p", "batch=3"]) == 0 and "def softmax_1(" in capsys.readouterr().out
    command = ["tune", str(path), "-p", "batch=3", "--trials", "0", "--out", str(out), "--server", server.url]
    assert main(command) == 0 and "matmul_add_relu_1  2" in capsys.readouterr().out
    assert_runs(out, classifier(32))

    (tmp_path / "net.data").unlink()
    assert main(command) == 1 and "external weights cannot be read" in capsys.readouterr().err
