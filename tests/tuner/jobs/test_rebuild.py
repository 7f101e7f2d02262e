from contextlib import closing

import numpy as np
import pytest

import tilewright
from tests.tilewright.test_shipping import STORED
from tilewright.bundle import Bundle
from tuner.jobs.rebuild import rebuild
from tuner.targets.cpu.bench import CpuBench


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(CpuBench(folder=tmp_path_factory.mktemp("home"))) as bench:
        yield bench


def test_a_foreign_bundle_is_rebuilt_from_its_definition_alone(bench):
    old = Bundle.read(STORED).renamed(["left", "right"])
    unusable = {name: b"junk" for name in old.files if name != "schedule.json"}
    foreign = Bundle.of(old.manifest.fields | {"architecture": "riscv64", "threads": 999}, old.files | unusable)
    kernel = tilewright.load(rebuild(foreign, bench))
    a, b = np.arange(40, dtype="f4").reshape(8, 5), np.arange(95, dtype="f4").reshape(5, 19)
    np.testing.assert_array_equal(kernel(left=a, right=b), 2 * a @ b)
    assert kernel.schedule == old.schedule
    assert kernel.manifest["threads"] == bench.device.cores


def test_a_schedule_for_another_target_is_refused(bench):
    old = Bundle.read(STORED)
    with pytest.raises(tilewright.BundleError, match="for cuda cannot be rebuilt for cpu"):
        rebuild(Bundle.of(old.manifest.fields | {"target": "cuda"}, old.files), bench)
