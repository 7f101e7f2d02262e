"""The Python client against a real server and the real tuner."""

import numpy as np
import pytest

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


def test_errors_carry_their_causes(server):
    with pytest.raises(ServiceError, match="line 1") as raised:
        server.client.tune(SOURCE)
    assert (raised.value.status, raised.value.problem.line) == (422, 1)
    with pytest.raises(JobFailed, match="no worker has an opencl device"):
        server.client.tune(operator="softmax", target="opencl")
    with pytest.raises(ServiceError, match="cannot reach"):
        Client(f"127.0.0.1:{free_port()}").job("1")
