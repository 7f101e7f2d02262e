"""Models through a real server and the real tuner."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from copy import deepcopy
from http.client import HTTPConnection

import numpy as np
import onnx
import psutil
import pytest
from sqlalchemy import func, select, update

import tilewright
from db import tables
from db.database import Database
from db.schema import open_database
from db.space import RESERVE_BYTES
from service import scratch
from service.cli import main
from service.jobs.attempt import attempt_job
from service.jobs.model_attempt import attempt_model
from service.local import local_client
from service.settings import Settings
from tests.compiler.onnx.building import written
from tests.compiler.onnx.samples import classified, classifier
from tests.db import acts
from tests.disks import fill, small_disk
from tests.postgres import free_port, new_database
from tests.service.application import application
from tests.service.processes import Server, Worker, environment, eventually
from tilewright.client import ServiceError
from tilewright.uploads import ModelUpload, external_files

BATCH = {"batch": 3}


def assert_runs(bundle, model):
    x = np.random.default_rng(0).standard_normal((3, model.graph.initializer[0].dims[0]), "f4")
    np.testing.assert_allclose(tilewright.load(bundle)(x=x)["y"], classified(model, x), rtol=1e-4)


def has_read_a_model(process):
    """Such a process holds memory that only its exit gives back."""
    with suppress(psutil.Error):
        return any("/onnx" in mapping.path for mapping in process.memory_maps())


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
    eventually(lambda: not any(map(has_read_a_model, [psutil.Process(server.process.pid), *server.descendants()])))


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
            assert session.scalar(select(func.count()).select_from(tables.ModelFile)) == 0


def test_bad_uploads_are_refused_with_their_causes(server):
    def refusal(content, params=None, **fields):
        with pytest.raises(ServiceError) as raised:
            server.client.submit_model(content, params, **fields)
        assert raised.value.status == 422
        return raised.value.problem

    good = classifier().SerializeToString()
    odd = written("net (float[2, 3, 3] x) => (float[2] y) { d = Det(x)  y = RandomNormalLike(d) }").SerializeToString()
    assert [line.split()[0] for line in refusal(odd).unsupported] == ["Det", "RandomNormalLike"]
    assert "missing: batch" in refusal(good).detail
    assert "damaged" in refusal(good[:-9], BATCH).detail
    assert "target" in refusal(good, BATCH, target="hexagon-sim").detail
    assert "multipart form" in server.http.post("/v1/models", content=good).json()["detail"]


def test_an_oversized_upload_is_refused_before_it_is_read(tmp_path):
    with (huge := tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(1 << 40)  # sparse, and far more than could be sent or read
    with Server(tmp_path, scripted=True, max_model_bytes=1000, max_body_bytes=1000) as server:
        for model in (bytes(1001), bytes(100_000), huge):
            with pytest.raises(ServiceError, match="limit") as raised:
                server.client.submit_model(model)
            assert raised.value.status == 413
        with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
            connection.request("POST", "/v1/models", headers={"Content-Length": str(1 << 40)})  # and no body
            assert connection.getresponse().status == 413
    with local_client(Settings(home=tmp_path), runs_jobs=False) as client, pytest.raises(ServiceError, match="limit"):
        client.submit_model(huge)


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights lie in a file with an awkward name."""
    (tmp_path / "net/sub").mkdir(parents=True)
    path = tmp_path / "net/net.onnx"
    onnx.save(classifier(32), path, save_as_external_data=True, location='sub/the "wé"; ights', size_threshold=0)
    return path


def test_external_data_is_found_beside_the_model_and_uploaded(server, external, tmp_path, capsys):
    assert main(["show", str(external), "-p", "batch=3"]) == 0 and "def softmax" in capsys.readouterr().out
    out = tmp_path / "net.zip"
    command = ["tune", str(external), "-p", "batch=3", "--trials", "0", "--out", str(out), "--server", server.url]
    assert main(command) == 0
    assert_runs(out, classifier(32))
    with out.open("rb") as held:  # as a loaded model holds it, with its weights mapped
        assert main(command) == 0 and not os.path.samestat(os.fstat(held.fileno()), out.stat())

    next((external.parent / "sub").iterdir()).unlink()
    assert main(command) == 1 and "external weights cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize("location", ["../secret", "{folder}/secret", "link", "sub/../../secret", "a\0b"])
def test_a_location_never_leaves_the_models_folder(external, tmp_path, location):
    (tmp_path / "secret").write_bytes(b"weights")
    (external.parent / "link").symlink_to(tmp_path / "secret")
    external.write_text(location := location.format(folder=tmp_path))
    with pytest.raises(ValueError, match="outside the model's folder"):
        external_files(external, [location])


def test_a_server_cannot_ask_for_a_file_that_the_model_does_not_name(external):
    (external.parent / "notes.txt").touch()
    with pytest.raises(ValueError, match="not named by the model"):
        external_files(external, ["notes.txt"])


def test_the_parts_of_an_upload_must_be_those_that_the_model_names(server, external, tmp_path):
    def detail(*parts, status=422):
        reply = server.http.post("/v1/models", files=parts)
        assert reply.status_code == status
        return reply.json()

    model = ("model", ("net.onnx", external.read_bytes()))
    stray = ("data", (str(tmp_path / "stray"), b"weights"))
    assert detail(model, stray)["missing_files"] == ['sub/the "wé"; ights'] and not (tmp_path / "stray").exists()
    assert "twice" in detail(model, stray, stray)["detail"]
    assert "multipart form" in detail(model, ("weights", ("w", b"")))["detail"]
    headers, content = ModelUpload("net", b"model", {}).form()
    del headers["Content-Length"]
    assert server.http.post("/v1/models", content=b"".join(content)[:-20], headers=headers).status_code == 400


def test_local_tuning_stores_weights_once_and_deleting_frees_them(tmp_path):
    """It runs in a process of its own, to see what that imports."""
    model, home = classifier(1024), tmp_path / "home"
    for tensor in model.graph.initializer:  # or the expected softmax would overflow
        tensor.raw_data = (np.frombuffer(tensor.raw_data, "f4") / 32).tobytes()
    onnx.save(deepcopy(model), path := tmp_path / "net.onnx", save_as_external_data=True, location="net.data")
    weights = (tmp_path / "net.data").stat().st_size
    script = "import sys, service.cli as cli; sys.exit(cli.main(sys.argv[1:]) or 'starlette' in sys.modules)"

    def size_after(*words):
        (scratch := tmp_path / "scratch").mkdir(exist_ok=True)
        variables = environment(home) | {"TMPDIR": str(scratch)}
        subprocess.run([sys.executable, "-c", script, *map(str, words)], env=variables, check=True)
        assert not list(scratch.glob("*.scratch"))
        return sum(file.stat().st_size for file in home.glob("tilewright.db*")) - RESERVE_BYTES

    tune = ["tune", path, "-p", "batch=3", "--trials", "0", "--out", tmp_path / "net.zip"]
    first, second = size_after(*tune), size_after(*tune)
    assert weights < first <= second < 1.3 * weights
    assert_runs(tmp_path / "net.zip", model)
    with local_client(Settings(home=home), runs_jobs=False) as client:
        [stored] = [kernel.id for kernel in client.items("kernels") if kernel.kind == "model"]
    assert size_after("kernels", "delete", stored) < 0.3 * weights
    with local_client(Settings(home=home), runs_jobs=False) as client:
        assert not list(client.items("kernels"))


def test_an_upload_to_a_full_disk_is_refused_and_cancelling_makes_room():
    with small_disk(16) as disk, application(disk) as http:  # no job runs, so each upload stays

        def upload(width):
            form = {"model": ("net.onnx", classifier(width).SerializeToString())}
            return http.post("/v1/models", files=form, data={"options": json.dumps({"params": BATCH})})

        job, refused = upload(800).json(), upload(801)
        assert refused.status_code == 507 and "disk is full" in refused.json()["detail"]
        assert [listed["id"] for listed in http.get("/v1/jobs").json()["items"]] == [job["id"]]
        fill(disk)
        assert http.post(f"/v1/jobs/{job['id']}/cancel").json()["state"] == "cancelled"
        assert shutil.disk_usage(disk).free > 4_500_000


def test_a_job_that_died_after_giving_up_its_files_ends_with_its_checkpoint(tmp_path):
    with closing(open_database(f"sqlite:///{tmp_path}/test.db")) as database:
        lease = acts.begin(database, kind="model", parts=[], stopped="trials")
        acts.measure(database, lease, 0.5)
        assert attempt_job(database, lease, lambda attempt: attempt_model(attempt, bench=None)) is None
        job = acts.get(database, lease.job_id)
        assert (job.state, job.stopped, job.best["value"]) == ("succeeded", "trials", 0.5) and job.kernel_id


def test_a_killed_process_leaves_no_scratch_folder_for_good(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (abandoned := tmp_path / "tilewright-dead.scratch").mkdir()
    (abandoned / "weights").touch()
    with scratch.scratch_folder() as in_use:
        scratch.remove_abandoned()
        assert list(tmp_path.iterdir()) == [in_use]
    assert not list(tmp_path.iterdir())


def test_the_command_line_tunes_a_decoder_and_profiles_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path))
    text = """net (float[new, 128] x, float[old, 128] past) => (float[new, 128] y, float[all, 128] present) {
        k = MatMul(x, w)  present = Concat<axis = 0>(past, k)  mean = ReduceMean<axes = [0]>(present)  y = Add(x, mean)
    }"""
    onnx.save(model := written(text, w=(128, 128)), path := tmp_path / "net.onnx")
    options, bundle = ["-p", "new=1..4", "old=0..9", "--state", "present=past", "--weights", "int8"], tmp_path / "m.zip"
    assert main(["tune", str(path), *options, "--trials", "0", "--json", "--out", str(bundle)]) == 0
    job = json.loads(capsys.readouterr().out)
    [error] = job["rounding_errors"]
    assert error["output"] == "y" and 1e-3 < error["relative"] < 2e-2
    assert job["params"]["new"]["typical"] == [1] and all(part["in_model"] > 0 for part in job["parts"])

    stream, x = tilewright.load(bundle).stream(), np.random.default_rng(0).standard_normal((5, 128), "f4")
    stream(x[:4])
    expected = x[4:] + (x @ onnx.numpy_helper.to_array(model.graph.initializer[0])).mean(0)
    np.testing.assert_allclose(stream(x[4:])["y"], expected, atol=0.05)
    with local_client(Settings(), False) as client:
        ranges = {"new": range(1, 5), "old": range(10)}
        assert client.lookup_model(path, ranges, state={"present": "past"}, weights="int8")
        assert client.lookup_model(path, ranges, state={"present": "past"}) is None

    assert main(["profile", str(bundle), "-p", "old=3", "--seconds", "0.01", "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["sizes"] == {"new": 1, "old": 3}
    assert sorted(kernel["name"] for kernel in profile["kernels"]) == sorted(part["name"] for part in job["parts"])
    assert sum(kernel["share"] for kernel in profile["kernels"]) == pytest.approx(1)
    assert main(["profile", str(bundle), "-p", "old=10"]) and "0..9" in capsys.readouterr().err
    assert main(["tune", "matmul", "--weights", "int8"]) and "only for an ONNX model" in capsys.readouterr().err
