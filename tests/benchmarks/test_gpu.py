"""What can be tried of the GPU benchmark without a GPU."""

import json
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.rows import ROWS
from compiler.frontend import parse
from tests.tools import require, require_module
from tests.tuner.targets.gpu.emulation import environment


def test_pytorchs_calls_compute_the_rows():
    torch = pytest.importorskip("torch")
    from benchmarks.gpu.rows import PEERS, gpu_rows

    for row in (row for row in ROWS if row.operator in PEERS and row.bytes < 8e6):
        case = row.case()
        result = PEERS[row.operator](row.params, *map(torch.from_numpy, case.inputs))()
        np.testing.assert_allclose(result, case.expected, atol=1e-4 * np.abs(case.expected).max(), err_msg=row.name)
    programs = {row.title: (row, parse(source, row.params)) for row, source in gpu_rows(256).values()}
    assert programs["f16 matmul 4096³"][1].tensors["C"].dtype.name == "f16"
    assert 250e6 < programs["softmax"][0].bytes < 260e6


def test_it_needs_no_server_database_dask_or_c_compiler():
    pytest.importorskip("torch")
    absent = ["ziglang", "ml_dtypes", "sqlalchemy", "fastapi", "httpx", "pydantic", "distributed", "service", "db"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    script += "import benchmarks.gpu.__main__, tuner.targets.gpu.device, tuner.targets.gpu.harness"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_check_goes_on_after_a_failure_and_keeps_the_trials(tmp_path):
    """On the stand-in for CUDA, where every kernel that calls erf is made to crash."""
    require("g++"), require_module("cuda"), require_module("torch")
    command = [sys.executable, "-m", "benchmarks.gpu", "--target", "cuda", "--no-compile", "--seconds", "1"]
    command += ["--out", tmp_path / "out", "--only", "bias_gelu", "dense", "tensors", "row transpose"]
    variables = environment(tmp_path, planted=("erff(", "__builtin_trap(), erff("))
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    report = (tmp_path / "out/report.md").read_text()
    assert done.returncode == 1 and "2 passed, 1 failed and 1 skipped" in report, report
    assert "- bias_gelu failed" in report and "| transpose, shrunk |" in report
    trials = list(map(json.loads, (tmp_path / "out/trials.jsonl").read_text().splitlines()))
    assert any(trial["cost"] and trial["choices"] and trial["features"] for trial in trials if trial["name"] == "dense")
