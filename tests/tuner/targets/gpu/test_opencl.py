"""OpenCL on whichever platform is installed, and under Oclgrind."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import compiler
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import GPUS
from tests.scheduling import MATMUL, SOFTMAX, step
from tests.service.processes import COMMAND, Server, environment
from tests.tools import require
from tests.tuner.targets.gpu.designs import designed
from tuner.building.packaging import make_bundle


def under_oclgrind(tmp_path, *arguments):
    """Gives its log, since it exits with 0 whatever it finds."""
    log = tmp_path / "oclgrind.log"
    options = ["--data-races", "--build-options", "-cl-opt-disable", "--log", log]  # it lacks some of LLVM's intrinsics
    done = subprocess.run([require("oclgrind"), *options, sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return log.read_text()


def test_a_job_over_http_gives_a_right_kernel_and_missing_devices_are_named(tmp_path, opencl_device):
    with Server(tmp_path, targets="opencl,cuda,rocm") as server:
        kernel = server.client.tune(SOFTMAX, params={"M": 37, "N": 101}, target="opencl", trials=2)
        x = np.random.default_rng(0).standard_normal((37, 101), np.float32)
        np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
        targets = {target.name: target for target in server.client.items("targets")}
        [device] = targets["opencl"].devices
        assert ("(a CPU)" in device.name) == device.name.startswith(("pthread", "cpu"))
        for name in (name for name in ("cuda", "rocm") if not targets[name].available):
            job = server.client.submit(operator="softmax", target=name)
            assert job.state == "failed" and job.error == targets[name].reason
            assert any(cause in job.error for cause in ("extra is not installed", "no NVIDIA driver", "no HIP runtime"))


@pytest.mark.parametrize(
    ("variables", "sentence"),
    [
        ({"PYOPENCL_BUILD_OPTIONS": "-Dint=nonsense"}, "no OpenCL device can build a kernel, so install"),
        ({"TILEWRIGHT_OPENCL_DEVICE": "abacus"}, "TILEWRIGHT_OPENCL_DEVICE is 'abacus', but OpenCL has only device 0"),
    ],
)
def test_tuning_and_loading_give_one_sentence_without_a_usable_device(variables, sentence, tmp_path, opencl_device):
    task, _, schedule, code = designed("softmax", GPUS["opencl"])
    (bundle := tmp_path / "k.zip").write_bytes(make_bundle(code, schedule, task, code.source.encode()))
    options = {"env": environment(tmp_path, targets="opencl") | variables, "capture_output": True, "text": True}
    tuning = subprocess.run([*COMMAND, "tune", "softmax", "--target", "opencl"], cwd=tmp_path, **options)
    loading = subprocess.run([sys.executable, "-c", f"import tilewright; tilewright.load({str(bundle)!r})"], **options)
    assert tuning.returncode == 1 and f"no worker has an opencl device: {sentence}" in tuning.stderr.splitlines()[-1]
    assert sentence in loading.stderr.splitlines()[-1]


def test_random_programs_leave_oclgrinds_log_empty(tmp_path):
    assert under_oclgrind(tmp_path, "-m", "tests.tuner.targets.gpu.in_one_process", "--pairs", "40") == ""


def test_oclgrind_finds_a_missing_barrier(tmp_path):
    task, _, schedule, code = designed("softmax", GPUS["opencl"])
    planted = replace(code, source=code.source.replace("barrier(CLK_LOCAL_MEM_FENCE);", "", 1))
    (bundle := tmp_path / "planted.zip").write_bytes(make_bundle(planted, schedule, task, planted.source.encode()))
    script = "import sys, numpy, tilewright; tilewright.load(sys.argv[1])(numpy.ones((11, 128), 'f4'))"
    assert "data race" in under_oclgrind(tmp_path, "-c", script, bundle)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([step("bind", "C", "i", to="thread.x")], "300 threads in a block"),
        ([step("bind", "C", "j", to="thread.x"), step("cache_read", "C", "i", tensor="B")], "bytes of shared memory"),
    ],
)
def test_a_schedule_past_the_devices_limits_is_refused(steps, message):
    with pytest.raises(ScheduleError, match=message):
        compiler.generate(parse(MATMUL, {"M": 300, "K": 200, "N": 200}), steps, GPUS["opencl"], 1)


def test_softmax_takes_one_launch():
    assert len(designed("softmax", GPUS["opencl"])[-1].manifest["launches"]["run"]) == 1
