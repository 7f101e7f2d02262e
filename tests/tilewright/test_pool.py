import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright
from tests.tools import require
from tilewright.cores import cgroup_quotas

NATIVE = Path(tilewright.__file__).with_name("native")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="affinity and cgroups are Linux's")


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """Runs pool_checks.c, which looks for cgroups in its current folder, and gives the size of its pool."""
    program = tmp_path_factory.mktemp("pool") / "checks"
    sources = [Path(__file__).with_name("pool_checks.c"), NATIVE / "tilewright_runtime.c"]
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", '-DTW_CGROUP_ROOT="root"', '-DTW_CGROUP_LIST="list"', "-pthread"]
    subprocess.run([require("gcc"), *flags, "-I", NATIVE, *sources, "-o", program], check=True)

    def run(check, threads="", folder=program.parent, prefix=()):
        environment = os.environ | {"TILEWRIGHT_THREADS": threads}
        return int(subprocess.check_output([*prefix, program, check], env=environment, cwd=folder))

    return run


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("check", ["once", "threads", "callers", "fork", "idle"])
def test_pool(checks, check, threads):
    assert checks(check, str(threads)) == threads


@linux_only
def test_the_pool_respects_affinity(checks):
    allowed = os.sched_getaffinity(0)
    assert checks("size") == checks("size", "many") == len(allowed)
    assert checks("size", prefix=[require("taskset"), "-c", str(min(allowed))]) == 1


@linux_only
@pytest.mark.parametrize(
    ("listing", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b\n", {"a/cpu.max": "20000 100000\n", "a/b/cpu.max": "400000 100000\n"}, 1),
        ("0::/a\n", {"other/cpu.max": "20000 100000\n"}, None),
        ("5:cpuset:/\n4:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "9\n", "cpu/a/cpu.cfs_period_us": "10\n"}, 1),
        ("4:cpu:/not/mounted\n0::/\n", {"cpu/cpu.cfs_quota_us": "9\n", "cpu/cpu.cfs_period_us": "10\n"}, 1),
        ("4:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "10\n"}, None),
    ],
)
def test_c_and_python_read_the_same_quota(checks, tmp_path, listing, files, quota):
    (tmp_path / "list").write_text(listing)
    for name, text in files.items():
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).write_text(text)
    cores = len(os.sched_getaffinity(0))
    assert min(cgroup_quotas(tmp_path / "list", tmp_path / "root"), default=None) == quota
    assert checks("size", folder=tmp_path) == min(cores, quota or cores)
