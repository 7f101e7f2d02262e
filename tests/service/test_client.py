"""The Python client against a real server and the real tuner."""

from contextlib import closing

import numpy as np
import pytest

import compiler
import tilewright
from db import tables
from db.database import Database
from service.settings import Settings
from tests.postgres import free_port
from tilewright.client import Client, JobFailed, ServiceError

SOURCE = """def layer(X: f32[M, K], W: const[f32[K, N]]):
    Y[i:M, j:N] = max(sum[k:K](X[i, k] * W[k, j]), 0)
    return Y"""


def test_a_tuned_kernel_is_right_and_is_found_again_under_other_names(server):
    params = {"M": np.int64(13), "K": 17, "N": 19}
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((13, 17), (17, 19)))
    assert server.client.lookup(SOURCE, params) is None
    kernel = server.client.tune(SOURCE, params=params, trials=2)
    np.testing.assert_allclose(kernel(x, w), np.maximum(x @ w, 0), atol=1e-5)

    found = server.client.lookup(SOURCE.replace("W", "weights").replace("layer", "other"), params)
    assert found.source == kernel.source
    np.testing.assert_array_equal(found.bind(weights=w)(x), kernel(x, w))

    [record] = server.client.items("kernels", name="layer", best=True)
    parts = {
        part: server.http.get(f"/v1/kernels/{record.id}/{part}") for part in ("source", "schedule", "loops", "manifest")
    }
    assert (parts["source"].text, parts["schedule"].json()) == (kernel.source, kernel.schedule)
    assert parts["manifest"].json() == kernel.manifest and "def run():" in parts["loops"].text
    assert record.gflops == pytest.approx(record.flops / record.cost / 1e9) and record.speedup >= 1


def test_an_earlier_compilers_kernel_is_fetched_and_starts_the_next_search(server):
    source, steps = SOURCE.replace("layer", "aged"), [{"op": "split", "stage": "Y", "loop": "i", "factor": 7}]
    params = {"M": 21, "K": 5, "N": 3}
    old = server.client.wait(server.client.submit(source, params, schedule=steps))
    server.client.delete(old)  # with its trials, so that only the schedule is left
    with closing(Database(Settings(home=server.home).database)) as database, database.write() as session:
        kernel = session.get(tables.Kernel, int(old.kernel_id))
        kernel.compiler_version, kernel.key, kernel.best_for = compiler.VERSION - 1, "earlier", "earlier"
    assert server.client.lookup(source, params).schedule == steps

    new = server.client.wait(server.client.submit(source, params, trials=2))
    assert steps in [trial.schedule for trial in server.client.items(f"jobs/{new.id}/trials")]
    assert server.http.post("/v1/kernels/lookup", json=new.request).json()["id"] == new.kernel_id != old.kernel_id
    assert tilewright.load(server.client.bundle(old.kernel_id)).schedule == steps


def test_errors_carry_their_causes(server):
    with pytest.raises(ServiceError, match="line 1") as raised:
        server.client.tune(SOURCE)
    assert (raised.value.status, raised.value.problem.line) == (422, 1)
    with pytest.raises(JobFailed, match="no worker has an opencl device"):
        server.client.tune(operator="softmax", target="opencl")
    with pytest.raises(ServiceError, match="cannot reach"):
        Client(f"127.0.0.1:{free_port()}").job("1")
