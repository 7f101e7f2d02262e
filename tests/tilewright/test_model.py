"""A model's bundle, from Python and from C."""

import io
import pickle
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilewright
from compiler.codegen import feature_flags
from tests.compiler.onnx.building import bundled, imported
from tests.compiler.onnx.samples import classified, classifier
from tests.tools import require
from tilewright.processor import architecture
from tuner.targets.cpu.host import host_machine

STORED = Path(__file__).parents[1] / "formats" / "bundle-1-model.zip"  # of `classifier()`, with a batch of 3
X = np.linspace(-1, 1, 3 * 24, dtype="f4").reshape(3, 24)
Y = pytest.approx(classified(classifier(), X), rel=1e-4)

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "kernel.h"
#include "runtime/tilewright_runtime.h"

static void *room(size_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); }

int main(void) {
    static float x[NET_ARG0_ELEMENTS], y[NET_ARG2_ELEMENTS];
    void *weights = room(NET_ARG1_ELEMENTS), *packed = room(NET_PACKED_BYTES);
    if (!fread(weights, NET_ARG1_ELEMENTS, 1, fopen("weights.bin", "rb")) || !fread(x, sizeof x, 1, stdin)) return 1;
    net_prepare((const void *[]){weights}, packed);
    net_run((void *[]){x, weights, y}, packed, room(NET_WORKSPACE_BYTES), tw_pool_run);
    return !fwrite(y, sizeof y, 1, stdout);
}
"""


@pytest.fixture(scope="module")
def bundle():
    return bundled(imported(classifier(), batch=3))


def test_inputs_go_by_name_or_position_and_outputs_come_by_name(bundle):
    model, out = tilewright.load(bundle), {"y": np.empty_like(X)}
    assert (model.input_names, model.output_names) == (["x"], ["y"])
    assert model(X)["y"] == Y and model(x=X)["y"] == Y and model({"x": np.asfortranarray(X)})["y"] == Y
    assert model(x=X, out=out)["y"] is out["y"] and out["y"] == Y


def test_a_wrong_call_is_explained(bundle):
    model = tilewright.load(bundle)
    with pytest.raises(ValueError, match=r"x.*\(3, 24\)"):
        model(X[:2])
    with pytest.raises(TypeError, match="image"):
        model(image=X)
    with pytest.raises(TypeError, match="an array for each of y"):
        model(X, out=np.empty_like(X))


def test_threads_share_a_model(bundle):
    model, inputs = tilewright.load(bundle), [X * scale / 50 for scale in range(200)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([y["y"] for y in pool.map(model, inputs)], [model(x)["y"] for x in inputs])


def test_it_is_saved_and_pickled_whole(bundle, tmp_path):
    model = tilewright.load(bundle)
    model.save(tmp_path / "again.zip")
    assert (tmp_path / "again.zip").read_bytes() == bundle
    assert pickle.loads(pickle.dumps(model))(X)["y"] == Y


def test_it_builds_into_a_c_program(bundle, tmp_path):
    zipfile.ZipFile(io.BytesIO(bundle)).extractall(tmp_path)
    symbol = tilewright.load(bundle).manifest["symbol"]
    (tmp_path / "main.c").write_text(PROGRAM.replace("net_", f"{symbol}_").replace("NET_", f"{symbol.upper()}_"))
    sources = ["main.c", "kernel.c", "runtime/tilewright_runtime.c", *tmp_path.glob("kernels/*.c")]
    command = [require("gcc"), "-O1", "-Wall", "-Werror", *feature_flags(host_machine()), *sources, "-lm", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    done = subprocess.run("./a.out", cwd=tmp_path, input=X.tobytes(), capture_output=True, check=True)
    assert np.frombuffer(done.stdout, "f4").reshape(X.shape) == Y


@pytest.mark.skipif(architecture() != "x86_64", reason="the stored binary is for x86-64")
def test_a_stored_model_of_format_1_still_runs():
    assert tilewright.load(STORED)(X)["y"] == Y


def test_a_stored_fleet_of_format_4_still_streams():
    """Each machine's own bundle is of format 3. The model adds `x * [1, 2, 3, 4]` to its cache, and sums the cache."""
    stream = tilewright.load(STORED.with_name("bundle-4.zip")).stream()
    sums = [stream(x=np.full((1, 4), value, "f4"))["y"].tolist() for value in (1, 10)]
    assert sums == [[[1, 2, 3, 4]], [[11, 22, 33, 44]]]
