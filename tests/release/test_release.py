"""The released commit is installed from git's history and stores things. Today's code must open them all."""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright
from tests import postgres
from tests.compiler.onnx.samples import classified, classifier
from tests.release.offered import REQUIRED, offered
from tests.service.processes import CHECKOUT, COMMAND, Server, environment
from tests.tools import missing, require

RELEASE = "ba6945d"

DENSE = """def dense(X: f32[M, K], W: const[f32[K, N]], bias: f32[N]):
    Y[i:M, j:N] = max(sum[k:K](X[i, k] * W[k, j]) + bias[j], 0)
    return Y
"""
# It has a layout, an extern that the operator of the server registered, and a reducer that carries two values.
PEAK = """def peak(decay: f32[B, T], X: f32[B, T]):
    layout(X, lambda b, t: (t, b))
    H: f32[B, T]
    H = extern.recurrence(decay, X)
    I[b:B] = argmax[t:T](H[b, t])
    return I
"""
JOBS = {
    "dense": {"source": DENSE, "params": {"M": 13, "K": 40, "N": 24}, "trials": 3},
    "peak": {"source": PEAK, "params": {"B": 5, "T": 19}, "trials": 0},
    "model": {"params": {"batch": 3}, "trials": 0},
}
SHAPES = {"dense": [(13, 40), (40, 24), (24,)], "peak": [(5, 19), (5, 19)], "model": [(3, 24)]}
INPUTS = {
    name: [np.random.default_rng(n).standard_normal(shape, "f4") for n, shape in enumerate(shapes)]
    for name, shapes in SHAPES.items()
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's checkout, with its wheel unpacked in `site` as pip would do it."""
    archive = subprocess.run([require("git"), "archive", RELEASE], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        missing(f"git's history here lacks the released commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("dist/*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder


def run_released(release, folder, script, *arguments, **settings):
    variables = environment(folder / "home", **settings) | {"PYTHONPATH": str(release / "site")}
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    subprocess.run(command, cwd=folder, env=variables, check=True)


@pytest.fixture(scope="module")
def old(release, tmp_path_factory):
    """What the release stored in `folder`, and what it saw there."""
    folder = tmp_path_factory.mktemp("stored")
    (folder / "jobs.json").write_text(json.dumps(JOBS))
    (folder / "model.onnx").write_bytes(classifier().SerializeToString())
    np.savez(folder / "inputs.npz", **{f"{name}.{n}": x for name in INPUTS for n, x in enumerate(INPUTS[name])})
    settings = {"extern_folder": release / "examples/externs"}
    run_released(release, folder, "store.py", warm_searches=1, **settings)
    seen = json.loads((folder / "seen.json").read_text())
    assert Path(seen["package"]).is_relative_to(release)
    return SimpleNamespace(folder=folder, settings=settings, outputs=dict(np.load(folder / "outputs.npz")), **seen)


@contextmanager
def serving(old, home, **settings):
    """Today's server, asked with a token that the release made."""
    with Server(home, **old.settings, **settings) as server, tilewright.Client(server.url, old.token) as client:
        server.http.headers["Authorization"] = f"Bearer {old.token}"
        yield SimpleNamespace(url=server.url, client=client, get=lambda path: server.http.get(path).raise_for_status())


@pytest.fixture(scope="module")
def today(old, tmp_path_factory):
    with serving(old, shutil.copytree(old.folder / "home", tmp_path_factory.mktemp("upgraded") / "home")) as server:
        yield server


def result(kernel, name):
    outputs = kernel(*INPUTS[name])
    return outputs["y"] if name == "model" else outputs


def assert_agrees(kernel, name, old):
    np.testing.assert_allclose(result(kernel, name), old.outputs[name], rtol=1e-4, atol=1e-5)


def assert_keeps(now, before, place):
    """`now` says all that `before` did. It may have gained fields."""
    if isinstance(before, dict):
        assert before.keys() <= now.keys(), place
        for name in before:
            assert_keeps(now[name], before[name], f"{place}.{name}")
    elif isinstance(before, list):
        assert len(now) == len(before), place
        for position, pair in enumerate(zip(now, before, strict=True)):
            assert_keeps(*pair, f"{place}[{position}]")
    else:
        assert now == before, place


def command(old, home, *words):
    variables = environment(home, token=old.token, **old.settings)
    done = subprocess.run([*COMMAND, *map(str, words)], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_reads_as_it_did(old, today):
    for path, before in old.replies.items():
        now = today.get(path).json()
        if path == "/v1/history":  # it also lists a model's kernels, which have no jobs of their own
            now["items"] = [item for item in now["items"] if item["jobs"]]
        assert_keeps(now, before, path)
    for kernel_id, source in old.sources.items():
        assert today.get(f"/v1/kernels/{kernel_id}/source").text == source
        assert tilewright.load(today.client.bundle(kernel_id)).source == source
    for name, job in old.jobs.items():
        fetched = tilewright.load(today.client.bundle(job["kernel_id"]))
        np.testing.assert_array_equal(result(fetched, name), old.outputs[name])


def test_jobs_trials_and_kernels_read_as_they_did(old, today):
    """This comes first, since the tests below add jobs."""
    assert_reads_as_it_did(old, today)


def test_they_do_on_postgresql_too(release, old, postgres_url, tmp_path):
    url = postgres.new_database(postgres_url)
    run_released(release, tmp_path, "copy_rows.py", f"sqlite:///{old.folder}/home/tilewright.db", url)
    with serving(old, tmp_path, database_url=url) as server:
        assert_reads_as_it_did(old, server)


@pytest.mark.parametrize("name", JOBS)
def test_a_bundle_gives_the_same_results_and_can_be_saved_again(old, name, tmp_path):
    kernel, job = tilewright.load(old.folder / f"{name}.zip"), old.jobs[name]
    assert_keeps(kernel.manifest, old.replies[f"/v1/kernels/{job['kernel_id']}/manifest"], "manifest")
    kernel.save(tmp_path / "saved.zip")
    for copy in (kernel, tilewright.load(tmp_path / "saved.zip")):
        np.testing.assert_array_equal(result(copy, name), old.outputs[name])


@pytest.mark.parametrize("name", ["dense", "peak"])
def test_lookup_finds_a_stored_kernel(old, today, name):
    assert_agrees(today.client.lookup(JOBS[name]["source"], JOBS[name]["params"]), name, old)


@pytest.mark.parametrize("name", ["dense", "peak"])
def test_a_stored_schedule_still_makes_loops(old, today, name):
    assert "for " in today.get(f"/v1/kernels/{old.jobs[name]['kernel_id']}/loops").text


@pytest.mark.parametrize("name", ["dense", "model"])
def test_a_bundle_is_rebuilt(old, name, tmp_path):
    command(old, tmp_path, "rebuild", old.folder / f"{name}.zip", "--out", tmp_path / "new.zip")
    assert_agrees(tilewright.load(tmp_path / "new.zip"), name, old)


def test_exported_records_are_imported(old, today, tmp_path):
    """Importing replays each stored schedule, and builds and checks its kernel."""
    records = (old.folder / "records.jsonl").read_text().splitlines()
    assert len(records) == 4  # two kernels, and the model's two
    printed = command(old, tmp_path, "import", old.folder / "records.jsonl", "--server", today.url)
    assert printed.endswith("imported 4 of 4\n")


def test_tuning_goes_on_from_what_is_stored(old, today):
    assert_agrees(today.client.tune(**old.jobs["dense"]["request"] | {"trials": 1}), "dense", old)
    model = today.client.tune_model(old.folder / "model.onnx", **JOBS["model"])
    np.testing.assert_allclose(result(model, "model"), classified(classifier(), *INPUTS["model"]), rtol=1e-4, atol=1e-6)


def test_names_signatures_verbs_flags_settings_routes_and_operators_remain(old, today):
    bundles = [tilewright.load(old.folder / f"{name}.zip") for name in ("dense", "model")]
    now, before = set(offered(today.get("/openapi.json").json(), *bundles)), set(old.offered)
    assert [fact for fact in sorted(before - now) if not fact.endswith(REQUIRED)] == []

    def owner(fact):
        """The function, command, route or object that the required thing belongs to."""
        return re.sub(r"(\(\w+\)|\.\w+| \S+)$", "", fact.removesuffix(REQUIRED))

    assert [fact for fact in sorted(now - before) if fact.endswith(REQUIRED) and owner(fact) in before] == []


def test_the_imports_that_the_released_pages_and_examples_show_still_work(release):
    files = [release / "README.md", *release.glob("docs/*.md"), *release.glob("examples/**/*.py")]
    text = "\n".join(path.read_text() for path in files)
    imports = re.findall(r"^(?:from|import) (?:compiler|db|service|tilewright|tuner)\b.*", text, re.MULTILINE)
    assert "from tuner.reference import expect" in imports
    exec("\n".join([*imports, "from tilewright.client import JobFailed, ServiceError"]), {})

    checking = re.search(r"```python\n(.*?)```", (release / "docs/measuring.md").read_text(), re.DOTALL)
    assert "mismatch" in checking[1]
    exec(checking[1], {})
