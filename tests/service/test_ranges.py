"""Sizes that vary, through the command line, the client and a real server."""

import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tilewright
from tests.compiler.onnx.building import by_onnx_runtime, written
from tests.service.test_cli import cli  # noqa: F401
from tests.tools import require
from tilewright.client import Client, ServiceError

MEANS = "def means(X: f32[M, N]):\n    Y[i:M] = sum[j:N](X[i, j]) / N\n    return Y\n"
RENAMED = "def average(A: f32[R, C]):\n    B[r:R] = sum[c:C](A[r, c]) / C\n    return B\n"
MODEL = """net (int64[batch, length] ids) => (float[batch, length, 24] y) {
    words = Gather(table, ids)
    product = MatMul(words, w)
    y = Softmax(product)
}"""
PROGRAM = """#include <stdlib.h>
#include "kernel.h"
int main(void) {
    float x[] = {1, 2, 6, 4, 4, 7}, y[3] = {0, 0, -1};
    void *args[] = {x, y}, *workspace = aligned_alloc(64, MACRO_WORKSPACE_BYTES / 64 * 64 + 64);
    if (SYMBOL_run_sized(args, 2, 71, NULL, workspace, NULL) != 2 || y[0]) return 1;
    return SYMBOL_run_sized(args, 2, 3, NULL, workspace, NULL) || y[0] != 3 || y[1] != 5 || y[2] != -1;
}"""


def assert_averages(kernel, *shapes):
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, "f4")
        np.testing.assert_allclose(kernel(x), x.mean(1), atol=1e-6, strict=True)


def test_the_command_line_tunes_rebuilds_exports_and_imports_a_range(cli, monkeypatch, tmp_path):  # noqa: F811
    Path("means.tw").write_text(MEANS)
    job = json.loads(cli("tune means.tw -p M=1..40 N=1..70 --typical N=8,64 --trials 3 --out k.zip --json"))
    assert job["params"] == {"M": {"min": 1, "max": 40}, "N": {"min": 1, "max": 70, "typical": [8, 64]}}
    assert job["sizes"] == ["M", "N"] and job["inputs"][0]["shape"] == ["M", "N"] and job["best"]["curve"]
    assert "M=1..40 N=1..70" in cli("kernels") and "N=1..70" in cli(f"jobs trials {job['id']}")
    cli("rebuild k.zip --threads 1 --out again.zip")
    for path in "k.zip", "again.zip":
        assert_averages(tilewright.load(path), (1, 1), (40, 70), (7, 33))

    require("cc")
    manifest = tilewright.load("k.zip").manifest
    zipfile.ZipFile("k.zip").extractall()
    Path("main.c").write_text(
        PROGRAM.replace("SYMBOL", manifest["symbol"]).replace("MACRO", manifest["symbol"].upper())
    )
    subprocess.run(f"cc -O1 -march=native main.c {manifest['source']} -lm && ./a.out", shell=True, check=True)

    cli("export records.jsonl")
    monkeypatch.setenv("TILEWRIGHT_HOME", str(tmp_path / "elsewhere"))
    assert "imported 1 of 1" in cli("import records.jsonl") and "M=1..40 N=1..70" in cli("kernels")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-p M=9..1", "is above its max"),
        ("-p M=1..x", "two whole numbers"),
        ("-p M=1..9 --typical M=10", "outside its range, 1..9"),
        ("-p M=4 --typical M=4", "not a range"),
        ("-p M=-1..9", "`M` may run from -1 to 9"),
    ],
)
def test_a_faulty_range_is_refused_with_its_cause(cli, words, message):  # noqa: F811
    assert message in cli(f"tune dense {words}", status=1)


def test_a_lookup_finds_a_range_that_holds_its_sizes_and_fixed_kernels_seed_a_range(server):
    with Client(server.url) as client:
        client.tune(MEANS, {"M": 30, "N": 50}, trials=2)
        job = client.wait(client.submit(MEANS, {"M": range(2, 41), "N": {"min": 3, "max": 70}}, trials=3))
        assert job.state == "succeeded" and all(point.cost > 0 for point in job.best.curve)
        assert client.lookup(MEANS, {"M": 30, "N": 50}).sizes == {}, "the kernel for these very sizes comes first"
        assert_averages(fixed := client.lookup(RENAMED, {"R": 7, "C": 9}), (7, 9))
        with pytest.raises(ValueError, match="disagree"):
            fixed(np.zeros((8, 9), "f4"))
        assert_averages(client.lookup(RENAMED, {"R": range(5, 10), "C": 9}), (5, 9), (9, 9))
        assert client.lookup(MEANS, {"M": 41, "N": 9}) is None
        assert client.lookup(MEANS.replace("/ N", "/ 9"), {"M": 7, "N": 10}) is None
        with pytest.raises(ServiceError, match="needs `min` and `max`"):
            client.submit(MEANS, {"M": {"max": 4}, "N": 3})


def test_a_model_is_tuned_once_for_every_batch_and_length(server, cli, tmp_path):  # noqa: F811
    onnx.save(model := written(MODEL, table=(11, 8), w=(8, 24)), tmp_path / "net.onnx")
    params = {"batch": {"min": 1, "max": 4, "typical": [2]}, "length": {"min": 1, "max": 30, "typical": [5, 9]}}
    with Client(server.url) as client:
        job = client.wait(client.submit_model(tmp_path / "net.onnx", params, trials=4))
        assert job.state == "succeeded" and job.trials_done == 4, job.error
        assert client.kernel(job.parts[0].kernel_id).params["M"] == {"min": 1, "max": 120, "typical": [10, 18]}
        assert all(trial.box is None or set(trial.box) == {"M"} for trial in client.items(f"jobs/{job.id}/trials"))
        client.download(job.kernel_id, tmp_path / "net.zip")
        assert client.lookup_model(tmp_path / "net.onnx", {"batch": 2, "length": 30}) is not None
        assert client.lookup_model(tmp_path / "net.onnx", {"batch": 5, "length": 30}) is None
    cli("rebuild net.zip --out again.zip")
    for path in "net.zip", "again.zip":
        for shape in (1, 1), (4, 30), (3, 7):
            feeds = {"ids": np.random.default_rng(0).integers(0, 11, shape)}
            np.testing.assert_allclose(tilewright.load(path)(feeds)["y"], *by_onnx_runtime(model, feeds), rtol=1e-4)
