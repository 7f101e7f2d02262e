"""What can be tried of the GPU benchmark without a GPU."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.rows import ROWS
from compiler.frontend import parse


def test_pytorchs_calls_compute_the_rows():
    torch = pytest.importorskip("torch")
    from benchmarks.gpu import PEERS, gpu_rows

    for row in (row for row in ROWS if row.operator in PEERS and row.bytes < 8e6):
        case = row.case()
        result = PEERS[row.operator](row.params, *map(torch.from_numpy, case.inputs))()
        np.testing.assert_allclose(result, case.expected, atol=1e-4 * np.abs(case.expected).max(), err_msg=row.name)
    programs = {row.title: (row, parse(source, row.params)) for row, source in gpu_rows(256)}
    assert programs["f16 matmul 4096³"][1].tensors["C"].dtype.name == "f16"
    assert 250e6 < programs["softmax"][0].bytes < 260e6


def test_it_needs_no_server_database_dask_or_c_compiler():
    pytest.importorskip("torch")
    absent = ["ziglang", "ml_dtypes", "sqlalchemy", "fastapi", "httpx", "pydantic", "distributed", "service", "db"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    script += "import benchmarks.gpu, tuner.targets.gpu.device, tuner.targets.gpu.harness"
    subprocess.run([sys.executable, "-c", script], check=True)
