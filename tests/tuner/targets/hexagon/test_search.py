"""Hexagon's rules, alone and in whole jobs."""

import random

import numpy as np
import pytest

import compiler
from compiler.frontend import parse
from compiler.library import operators
from tests.scheduling import library
from tests.service.processes import Server
from tilewright import ServiceError
from tuner.records import Candidate, KernelTask
from tuner.targets.table import space_and_model

AWKWARD = {"H": 5, "W": 9, "C": 37, "K": 70, "M": 7, "N": 2}


@pytest.mark.parametrize("name", [name for name in operators() if name.startswith("quantised")] + ["transpose"])
def test_random_designs_are_right_on_awkward_sizes(bench, name):
    source, params = library(name)
    sizes = AWKWARD | ({"M": 35, "N": 70} if "H" not in params else {})
    task = KernelTask(source, {key: sizes.get(key, usual) for key, usual in params.items()}, "hexagon-sim")
    program, rng = parse(task.source, task.params), random.Random(name)
    space, _ = space_and_model(program, task, bench.device)
    schedules = [space.schedule(space.design({}, rng)) for _ in range(2)]
    candidates = (Candidate(s, compiler.generate(program, s, bench.device.machine, 1)) for s in schedules)
    assert [result.error for _, result in bench.measure(task, candidates, None, lambda: False)] == [None, None]


def test_a_job_over_http_counts_packets_and_gives_a_right_kernel(tmp_path):
    with Server(tmp_path, targets="hexagon-sim") as server:
        client, sizes = server.client, {"M": 64, "K": 128, "N": 128}
        job = client.wait(client.submit(operator="matmul_int8", params=sizes, target="hexagon-sim", trials=2))
        record, trials = client.kernel(job.kernel_id), list(client.items(f"jobs/{job.id}/trials"))
        assert {job.best.unit, job.baseline.unit, record.unit, *(trial.unit for trial in trials)} == {"packets"}
        assert (job.gflops, record.roofline.peak_gflops, record.spread) == (None, None, 0)
        kernel = client.lookup(operator="matmul_int8", params=sizes, target="hexagon-sim", threads=4)
        a, b = np.random.default_rng(0).integers(0, 256, (2, 128, 128))
        a, b = a[:64].astype("u1"), b.astype("i1")
        np.testing.assert_array_equal(kernel(a, b), a.astype("i4") @ b)
        assert "vrmpy" in kernel.source and kernel.simulator.run([a, b]).packets == job.best.cost
        with pytest.raises(ServiceError, match="simulator's limit"):
            client.submit(operator="matmul", params=dict.fromkeys("MKN", 2048), target="hexagon-sim")


@pytest.mark.parametrize(("rows", "terms", "columns"), [(3, 8, 5), (2, 37, 31), (64, 16, 1)])
def test_products_with_less_than_a_vector_of_columns_are_right_on_vrmpy(bench, rows, terms, columns):
    task = KernelTask(*library("matmul_int8", M=rows, K=terms, N=columns), "hexagon-sim")
    program = parse(task.source, task.params)
    space, _ = space_and_model(program, task, bench.device)
    schedule = space.schedule(space.design({"0 vector": "axis 1" if columns > 1 else "axis 0"}))
    code = compiler.generate(program, schedule, bench.device.machine, 1)
    [(_, result)] = bench.measure(task, [Candidate(schedule, code)], None, lambda: False)
    assert "vrmpy" in code.source and result.error is None
