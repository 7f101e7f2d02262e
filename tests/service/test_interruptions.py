"""Full disks, signals, a busy processor and odd bytes."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import zipfile
from contextlib import closing

import pytest

from db import tables
from db.schema import open_database
from service.settings import Settings
from tests.disks import fill, small_disk, used
from tests.service.application import application
from tests.service.processes import COMMAND, Server, environment, eventually

SMALL = {"operator": "transpose", "params": {"M": 8, "N": 8}, "trials": 0}


def cli(home, *words):
    return subprocess.run([*COMMAND, *words], env=environment(home), cwd=home, capture_output=True, errors="replace")


def test_a_full_temporary_folder_fails_one_job_and_one_upload(tmp_path, monkeypatch):
    with small_disk(8) as disk:
        monkeypatch.setenv("TMPDIR", str(disk))
        with Server(tmp_path) as server:

            def ended(**request):
                job = server.client.submit(**request)
                return eventually(lambda: (now := server.client.job(job, 5)).finished_at and now)

            assert "disk is full" in ended(**SMALL | {"params": {"M": 1024, "N": 2048}}).error
            assert used(disk) < 1 << 20 and ended(**SMALL).state == "succeeded"
            assert server.http.post("/v1/models", files={"model": ("m.onnx", bytes(9 << 20))}).status_code == 507
            fill(disk)
            assert server.http.post("/v1/models", files={"model": ("m.onnx", bytes(100))}).status_code == 507
            failed = ended(**SMALL | {"params": {"M": 9, "N": 8}, "trials": 2})
            assert "disk is full" in failed.error and failed.trials_done == 0
            (disk / "filler").unlink()
            assert ended(**SMALL | {"params": {"M": 9, "N": 8}}).state == "succeeded"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_local_job_ends_with_its_command(tmp_path, number):
    words = "tune", "matmul", "-p", "M=64", "K=64", "N=64", "--seconds", "600"
    with (
        closing(open_database(Settings(home=tmp_path, database_url=None).database)) as database,
        subprocess.Popen([*COMMAND, *words], env=environment(tmp_path), stdout=subprocess.DEVNULL) as command,
    ):

        def has_trials():
            with database.read() as session:
                return (job := session.get(tables.Job, 1)) and job.trials_done

        eventually(has_trials)
        command.send_signal(signal.SIGSTOP)
        assert json.loads(cli(tmp_path, "jobs", "show", "1", "--json").stdout)["state"] == "running"
        command.send_signal(number)
        command.send_signal(signal.SIGCONT)
    with Server(tmp_path) as server:
        job = server.client.job("1")
        assert job.state == "cancelled" and job.kernel_id
    assert cli(tmp_path, "jobs", "delete", "1").returncode == 0


def test_a_job_that_waits_for_the_processor_says_so_and_keeps_its_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with Server(tmp_path) as server, (tmp_path / f"tilewright-{os.getuid()}-cpu.lock").open("w") as lock:
        server.client.wait(server.client.submit(**SMALL))
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = server.client.submit(operator="matmul", seconds=60)
        first = eventually(lambda: (now := server.client.job(job)).waiting_for and now)
        assert (first.state, first.waiting_for) == ("running", "the processor, which another job is using")
        later = server.client.job(job, wait=3)
        assert later.seconds_used == pytest.approx(first.seconds_used, abs=0.01)
        fcntl.flock(lock, fcntl.LOCK_UN)
        eventually(lambda: (now := server.client.job(job)).trials_done and not now.waiting_for)


def test_an_upload_that_a_shutdown_cuts_off_gets_a_503(tmp_path):
    head = "POST /v1/models HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    with (
        Server(tmp_path) as server,
        socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2]))) as sender,
    ):
        sender.sendall(f"{head}Expect: 100-continue\r\nContent-Length: 9999\r\n\r\n".encode())
        assert b"100 Continue" in sender.recv(100)
        assert server.stop() == 0
        reply = sender.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 503") and b"the server is stopping" in reply
    assert "Traceback" not in server.log.read_text()


def test_a_body_that_is_not_json_gets_a_400(tmp_path):
    with application(tmp_path) as http:
        assert http.post("/v1/jobs", content="{", headers={"content-type": "application/json"}).status_code == 400


def test_bytes_that_are_not_utf8_and_a_manifest_without_params_give_no_traceback(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{name}.tw").write_text("def f(A: f32[N]):\n    Y[i:N] = A[i] + 1\n    return Y")
    assert cli(tmp_path, "tune", f"{name}.tw", "-p", "N=4", "--trials", "0", "--out", f"{name}.zip").returncode == 0
    assert cli(tmp_path, "rebuild", f"{name}.zip").returncode == 0
    with zipfile.ZipFile(tmp_path / f"{name}.zip") as old, zipfile.ZipFile(tmp_path / "edited.zip", "w") as new:
        for entry in old.namelist():
            content = old.read(entry)
            new.writestr(entry, content.replace(b'"params"', b'"other"') if entry == "manifest.json" else content)
    (tmp_path / f"{name}.onnx").write_bytes(b"no model")
    with Server(tmp_path / "server") as server:
        for where in [], ["--server", server.url]:
            for words in ["jobs", "--search", name], ["jobs", "show", name], ["tune", f"{name}.onnx"], ["tune", name]:
                assert "Traceback" not in (done := cli(tmp_path, *words, *where)).stderr, words
                assert done.returncode == 0 or done.stderr.startswith("tilewright: ")
    assert cli(tmp_path, "rebuild", "edited.zip").stderr.startswith("tilewright: ")
