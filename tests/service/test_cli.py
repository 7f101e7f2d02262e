import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright
from service.cli import main
from tests.service.processes import COMMAND, environment

SCALE = "def scale(A: f32[N]):\n    Y[i:N] = A[i] * Factor\n    return Y\n"
SPLIT = [{"op": "split", "stage": "Y", "loop": "i", "factor": 8}]
RECORDS = Path(__file__).parents[1] / "formats/records-1.jsonl"


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in a new folder, check its status, and give what it printed: stderr if it failed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("service.logs.configure", lambda settings: None)
    Path("scale.tw").write_text(SCALE)
    Path("split.json").write_text(json.dumps(SPLIT))

    def run(line, status=0):
        actual, (out, err) = main(line.split()), capsys.readouterr()
        assert actual == status, err
        return err if status else out

    return run


def test_tune_manage_and_rebuild_through_a_server(cli, server, monkeypatch):
    job = json.loads(
        cli(f"tune scale.tw -p N=37 Factor=2.5 --schedule split.json --out k.zip --json --server {server.url}")
    )
    monkeypatch.setenv("TILEWRIGHT_SERVER", server.url)
    assert (job["state"], job["params"], job["stopped"]) == ("succeeded", {"N": 37, "Factor": 2.5}, "single")
    assert [line.split()[:3] for line in cli("jobs --name scale").splitlines()[1:]] == [
        [job["id"], "succeeded", "scale"]
    ]
    assert "1 trial in" in cli(f"jobs show {job['id']}") and "succeeded" in cli(f"jobs trials {job['id']}")
    assert "GB/s" in cli(f"kernels show {job['kernel_id']}") and job["device"]["kind"] in cli("workers")
    assert json.loads(cli(f"kernels schedule {job['kernel_id']}")) == SPLIT
    assert cli(f"kernels source {job['kernel_id']}") == tilewright.load("k.zip").source
    cli(f"jobs delete {job['id']}")
    assert Path(cli(f"kernels fetch {job['kernel_id']}").strip()).read_bytes() == Path("k.zip").read_bytes()

    assert "rebuilt and checked" in cli("rebuild k.zip --threads 3")
    rebuilt, values = tilewright.load("k.zip"), np.arange(37, dtype=np.float32)
    assert (rebuilt.manifest["threads"], rebuilt.schedule) == (3, SPLIT)
    np.testing.assert_array_equal(rebuilt(values), values * 2.5)


def test_imported_records_are_measured_afresh_and_can_be_exported_again(cli, server):
    record = json.loads(RECORDS.read_text())
    illegal = record | {"schedule": [{"op": "unroll", "stage": "Z", "loop": "i"}]}
    Path("in.jsonl").write_text(f"{json.dumps(illegal)}\n\n{RECORDS.read_text()}")
    assert "in.jsonl, line 1: step 1 (unroll)" in cli(f"import in.jsonl --server {server.url}", status=1)
    exported = json.loads(cli(f"export --name triple --server {server.url}"))
    assert exported.pop("origin")["cost"] > record.pop("origin")["cost"] and exported == record


def test_a_writable_file_in_a_read_only_folder_is_refused_before_the_work(cli, monkeypatch):
    Path("k.zip").touch()
    monkeypatch.setattr("os.access", lambda path, mode: Path(path) != Path.cwd())  # root may write anywhere
    assert "cannot write k.zip" in cli("tune matmul --out k.zip", status=1)
    assert "exported 0" in cli("export /dev/null")


def test_ctrl_c_keeps_the_best_so_far_with_no_server(cli, tmp_path):
    command = [*COMMAND, "tune", "matmul", "--seconds", "600", "--out", "k.zip", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(tmp_path / "home"), **pipes) as tune:
        progress = next(line for line in tune.stderr if "best" in line)
        tune.send_signal(signal.SIGINT)
        out, err = tune.communicate()
    assert "GFLOP/s" in progress and (tune.returncode, json.loads(out)["state"]) == (130, "cancelled"), err
    ones = np.ones((256, 256), np.float32)
    np.testing.assert_array_equal(tilewright.load("k.zip")(ones, ones), 256)
    assert "matmul" in cli("kernels") and "deleted 1 job" in cli("prune --older-than 0") and "matmul" in cli("export")


def test_show_prints_names_loops_and_source(cli):
    assert "loop k: 256, reduction" in cli("show matmul")
    assert "loop j: 5" in cli("show ij->i -p i=3 -p j=5")
    shown = cli("show -p N=37 Factor=2 scale.tw --schedule split.json")
    assert [line for line in shown.splitlines() if line.startswith("# ")] == ["# Stages", "# Loops", "# Source"]
    assert cli("show scale.tw -p N=37 Factor=2 --schedule split.json --only source") in shown


def test_a_file_as_people_save_it(cli):
    Path("saved.tw").write_bytes(b"\xef\xbb\xbf" + SCALE.replace("    ", "\t").replace("\n", "  # note\r\n").encode())
    assert cli("show saved.tw -p N=4 Factor=2") == cli("show scale.tw -p N=4 Factor=2")


@pytest.mark.parametrize("verb", ["show", "tune --server {url}"])
def test_a_faulty_definition_is_pointed_at(cli, server, verb):
    Path("bad.tw").write_text("def f(A: f32[8]):\n\tY[i:8] = expp(A[i])\n\treturn Y\n")
    message, line, mark = cli(f"{verb.format(url=server.url)} bad.tw", status=1).splitlines()
    assert message.startswith("tilewright: bad.tw: line 2, column 11: ") and mark.index("^") == line.index("expp")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tune", "say what to compute"),
        ("tune missing.tw", "missing.tw: No such file"),
        ("tune binary.tw", "not UTF-8"),
        ("tune model.onnx", "model.onnx: No such file"),
        ("tune matmul -p M=big", "NAME=NUMBER"),
        ("tune matmul --seconds inf", "finite"),
        ("tune matmul --out nowhere/k.zip", "cannot write nowhere/k.zip"),
        ("tune matmul --schedule scale.tw", "scale.tw is not JSON"),
        ("show matmull", "no operator 'matmull'"),
        ("show matmul --schedule split.json", "step 1 (split)"),
        ("show matmul --threads 0", "threads"),
        ("rebuild scale.tw", "not a bundle"),
        ("jobs show", "needs an ID"),
        ("jobs show 7", "there is no job 7"),
        ("jobs --state asleep", "'queued', 'running'"),
        ("import split.json", "line 1 is not a tuning record"),
        ("import newer.jsonl", "has format 2"),
        ("tokens revoke nobody", "no valid token named nobody"),
        ("serve --host team.example", "first make a token"),
        ("serve --port 70000", "bad setting: port"),
        ("worker 127.0.0.1:1 --target cuda", "cuda"),
    ],
)
def test_bad_input_is_one_line(cli, line, words):
    Path("binary.tw").write_bytes(b"\xff\xfe\x00")
    Path("newer.jsonl").write_text('{"format": 2}')
    [message] = cli(line, status=1).splitlines()
    assert words in message


def test_a_port_that_is_taken(cli, server):
    assert "cannot listen on" in cli(f"serve --host 127.0.0.1 --port {server.url.rpartition(':')[2]}", status=1)


def test_a_data_folder_with_an_awkward_name(cli, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_HOME", "my data?%20#é")
    cli("tokens list")
    assert Path("my data?%20#é/tilewright.db").exists()


def test_tokens_are_made_listed_revoked_and_cleared(cli):
    secret = cli("tokens create laptop --read-only").strip()
    assert secret.startswith("tw_") and "already a token" in cli("tokens create laptop", status=1)
    cli("tokens revoke laptop")
    assert cli("tokens create laptop").strip() != secret
    rows = [row.split() for row in cli("tokens list").splitlines()[1:]]
    assert [(row[1], row[3] != "-") for row in rows] == [("read-only", True), ("read-write", False)]
    cli("tokens clear")
    assert "laptop" not in cli("tokens list")
