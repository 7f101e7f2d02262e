"""One bundle for several processors: from the command line to Python and C programs, here and under QEMU."""

import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tilewright
from compiler.machine import AVX2, AVX512, NEON
from tests import arm_python
from tests.scheduling import imagined_device
from tests.service.application import application
from tests.service.processes import CHECKOUT, COMMAND, Server, Worker, environment, eventually
from tests.tools import require, require_module
from tilewright.bundle import Bundle
from tilewright.processor import architecture
from tuner.building.toolchain import ZIG
from tuner.targets.cpu.host import host_machine
from tuner.targets.cpu.stand_ins import best_host, playing

pytestmark = pytest.mark.skipif((architecture(), sys.platform) != ("x86_64", "linux"), reason="it needs x86-64 Linux")

DENSE = """def dense(X: f32[M, 24], W: const[f32[24, 40]]):
    Y[i:M, j:40] = max(sum[k:24](X[i, k] * W[k, j]), 0)
    return Y"""
NATIVE = "avx512" if "avx512f" in host_machine().features else "avx2"
CALL = """
import sys, numpy as np, tilewright
assert not {"compiler", "httpx", "ml_dtypes"} & sys.modules.keys() and "tilewright_runtime" in tilewright.__file__
kernel, model = map(tilewright.load, sys.argv[1:])
x, w = np.sin(np.arange(7 * 24, dtype="f4")).reshape(7, 24), np.cos(np.arange(24 * 40, dtype="f4")).reshape(24, 40)
for rows in x, x[:1]:
    np.testing.assert_allclose(kernel.bind(W=w)(rows), np.maximum(rows @ w, 0), atol=1e-5)
y = np.exp(x @ w @ w.T / 100)
np.testing.assert_allclose(model(x=x)["y"], y / y.sum(1, keepdims=True), atol=1e-5)
print(kernel.manifest["machine"], model.manifest["machine"])
"""
PROGRAM = """
#include "kernel.h"
#include "runtime/tilewright_runtime.h"
int puts(const char *);
static _Alignas(64) char packed[MACRO_PACKED_BYTES + 1], workspace[MACRO_WORKSPACE_BYTES + 1];
static float x[5 * 24], w[24 * 40], y[5 * 40];
int main(void) {
    for (int i = 0; i < 24 * 40; i++) w[i] = i % 7 - 3, x[i % 120] = i % 120 % 5;
    SYMBOL_prepare((const void *[]){w}, packed);
    if (SYMBOL_run_sized((void *[]){x, w, y}, 5, packed, workspace, tw_pool_run)) return 2;
    for (int i = 0; i < 5 * 40; i++) {
        float sum = 0;
        for (int k = 0; k < 24; k++) sum += x[i / 40 * 24 + k] * w[k * 40 + i % 40];
        if (y[i] != (sum > 0 ? sum : 0)) return 1;
    }
    return puts(NAME) < 0;
}
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    require("qemu-aarch64")
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "dense.tw").write_text(DENSE)
    return folder


def tilewright_in(home, *words):
    return run(*COMMAND, *words, cwd=home, env=environment(home))


@pytest.fixture(scope="module")
def job(home):
    words = "-p", "M=1..8", "--trials", "4", "--out", "fleet.zip", "--json"
    return json.loads(tilewright_in(home, "tune", *words, "--machines", "neon", "avx2", "avx512", "dense.tw"))


@pytest.fixture(scope="module")
def model(home):
    require_module("onnx")
    from onnx import TensorProto, helper, numpy_helper, save

    w = np.cos(np.arange(24 * 40, dtype="f4")).reshape(24, 40)
    weights = [numpy_helper.from_array(array, name) for name, array in {"a": w, "b": w.T / 100}.items()]
    nodes = [
        helper.make_node(op, i.split(), [o])
        for op, i, o in (("MatMul", "x a", "h"), ("MatMul", "h b", "z"), ("Softmax", "z", "y"))
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [7, 24]) for name in "xy")
    graph = helper.make_graph(nodes, "net", [x], [y], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), home / "net.onnx")
    tilewright_in(home, "tune", "net.onnx", "--trials", "0", "--machines", "avx2", "avx512", "neon", "--out", "net.zip")
    return home / "net.zip"


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """The small package, unpacked as pip would do it."""
    folder = tmp_path_factory.mktemp("runtime")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=CHECKOUT / "runtime")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
        assert sum(entry.file_size for entry in wheel.infolist()) < 1_000_000
    [metadata] = folder.glob("site/*.dist-info/METADATA")
    needs = [
        line for line in metadata.read_text().splitlines() if line.startswith("Requires-Dist") and "extra" not in line
    ]
    assert needs == ["Requires-Dist: numpy>=2.0"]
    return folder / "site"


def test_the_job_and_the_manifest_say_how_each_machine_was_tuned_and_checked(home, job):
    entries = {entry["name"]: entry for entry in Bundle.read(home / "fleet.zip").manifest.fields["machines"]}
    assert list(entries) == ["avx512", "avx2", "neon"]
    assert [entries["avx2"][key] for key in ("tuned", "checked")] == ["measurement", "measured here"]
    assert [entries["neon"][key] for key in ("tuned", "checked", "device")] == [
        "cost model",
        "run under an emulator",
        None,
    ]
    assert entries["avx512"]["checked"] == ("measured here" if NATIVE == "avx512" else "never run")
    machines = {machine["name"]: machine for machine in job["machines"]}
    assert (machines["neon"]["best"]["unit"], machines["neon"]["trials_done"]) == ("untimed", 0)
    assert sum(machine["trials_done"] for machine in machines.values()) == 4
    assert job["best"]["unit"] == "seconds"


def test_a_loaded_kernel_is_the_best_machines_and_keeps_the_others(home, job):
    kernel = tilewright.load(home / "fleet.zip").renamed(["a", "b"])
    kernel.save(home / "saved.zip")
    for each in tilewright.load(home / "saved.zip"), pickle.loads(pickle.dumps(kernel)):
        assert (each.manifest["machine"], len(each.manifest["machines"])) == (NATIVE, 3)
        assert (each(a=np.ones((2, 24), "f4"), b=np.ones((24, 40), "f4")) == 24).all()


def test_a_models_weights_are_stored_once(model):
    assert [name for name in zipfile.ZipFile(model).namelist() if "weights" in name] == ["weights.bin"]


@pytest.mark.parametrize(("processor", "expected"), [("native", NATIVE), ("Haswell", "avx2"), ("Arm", "neon")])
def test_one_bundle_is_right_on_each_processor_with_only_the_small_runtime(
    home, job, model, runtime, processor, expected
):
    path = [runtime]
    if processor == "Arm":
        python = arm_python.command()
    else:  # with no site-packages but NumPy
        python = [
            *([require("qemu-x86_64"), "-cpu", processor] * (processor != "native")),
            os.path.realpath(sys.executable),
            "-S",
        ]
        path.append(home / f"numpy-{processor}")
        path[-1].mkdir()
        for folder in Path(np.__file__).parents[1].glob("numpy*"):
            (path[-1] / folder.name).symlink_to(folder)
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path)), "PATH": os.environ["PATH"]}
    assert run(*python, "-P", "-c", CALL, home / "fleet.zip", model, env=variables) == f"{expected} {expected}"


def test_the_runtime_gives_way_to_the_full_package_and_says_what_it_lacks(runtime):
    script = "import tilewright; tilewright.tune; print(tilewright.__file__)"
    variables = {"PYTHONPATH": os.pathsep.join([str(runtime), str(CHECKOUT)])}
    assert run(sys.executable, "-P", "-c", script, env=variables) == tilewright.__file__
    variables = {"PYTHONPATH": os.pathsep.join([str(runtime), str(Path(np.__file__).parents[1])])}
    alone = subprocess.run([sys.executable, "-P", "-S", "-c", script], env=variables, capture_output=True, text=True)
    assert "tilewright.tune needs the full package" in alone.stderr


def unpacked(bundle, folder):
    zipfile.ZipFile(bundle).extractall(folder / "bundle")
    manifest = Bundle.read(bundle).manifest
    name = f"{manifest.symbol}_machine()" if manifest.machine_names else '"plain"'
    text = PROGRAM.replace("SYMBOL", manifest.symbol).replace("MACRO", manifest.symbol.upper()).replace("NAME", name)
    (folder / "main.c").write_text(text)


@pytest.mark.parametrize("way", ["cmake", "ready library"])
def test_a_c_program_picks_its_code_when_it_runs(home, job, tmp_path, way):
    unpacked(home / "fleet.zip", tmp_path)
    if way == "cmake":
        built_by_cmake(tmp_path)
    else:
        library = "bundle/lib/linux-x86_64/libkernel.a"
        run(
            require("gcc"),
            "-Wall",
            "-Werror",
            "-Ibundle",
            "main.c",
            library,
            "-pthread",
            "-lm",
            "-o",
            "main",
            cwd=tmp_path,
        )
    assert run(tmp_path / "main") == NATIVE
    assert run(require("qemu-x86_64"), "-cpu", "Haswell", tmp_path / "main") == "avx2"


def built_by_cmake(folder):
    lines = "cmake_minimum_required(VERSION 3.18)", "project(app C)", "add_subdirectory(bundle)"
    lines += "add_executable(main main.c)", "target_link_libraries(main tilewright::dense)"
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    run(require("cmake"), ".", cwd=folder)
    run("cmake", "--build", ".", cwd=folder)


def test_rebuild_gives_a_plain_bundle_more_machines_and_keeps_a_fleets(home, tmp_path):
    tilewright_in(home, "tune", "dense.tw", "-p", "M=1..8", "--trials", "0", "--out", "plain.zip")
    unpacked(home / "plain.zip", tmp_path)
    built_by_cmake(tmp_path)
    assert run(tmp_path / "main") == "plain"

    said = tilewright_in(home, "rebuild", "plain.zip", "--machines", "sse2", "apple", "--out", "more.zip")
    assert said.endswith("apple (never run), sse2 (measured here)")
    assert tilewright_in(home, "rebuild", "more.zip") == said
    bundle = Bundle.read(home / "more.zip")
    assert bundle.machine("apple").file("binary")[:4] == bytes.fromhex("cffaedfe")  # Mach-O
    (tmp_path / "apple.a").write_bytes(bundle.files["lib/darwin-aarch64/libkernel.a"])
    assert len(run(ZIG, "ar", "t", tmp_path / "apple.a").split()) == 3
    assert (tilewright.load(bundle)(np.ones((3, 24), "f4"), np.ones((24, 40), "f4")) == 24).all()


def test_a_server_with_a_worker_finds_fleets_only_for_those_who_ask(tmp_path):
    require("qemu-aarch64")
    require_module("distributed")
    from tests.postgres import free_port

    address, request = f"127.0.0.1:{free_port()}", {"source": DENSE, "params": {"M": 3}}
    with Server(tmp_path / "server", "--cluster", address) as server:
        submitted = server.client.submit(**request, machines=["neon"], trials=5)
        with Worker(tmp_path / "worker", address):
            ended = eventually(lambda: (now := server.client.job(submitted, wait=5)).finished_at and now, 120)
        assert (ended.state, ended.best.unit, ended.gflops) == ("succeeded", "untimed", None)
        found = server.http.post("/v1/kernels/lookup", json=request | {"machines": ["neon"]}).json()
        assert (found["id"], found["roofline"]) == (ended.kernel_id, None)
        assert server.http.post("/v1/kernels/lookup", json=request).status_code == 404
        with pytest.raises(tilewright.BundleError, match="has code for neon, and this x86_64 linux machine runs none"):
            tilewright.load(server.client.bundle(ended.kernel_id))


def test_cancelling_and_deleting_reach_the_machines_jobs(tmp_path):
    with application(tmp_path) as http:
        for wrong in {"machines": ["z80"]}, {"machines": []}, {"machines": ["avx2"], "target": "cuda"}:
            assert "machines" in http.post("/v1/jobs", json={"operator": "matmul"} | wrong).json()["detail"]
        id = http.post("/v1/jobs", json={"operator": "matmul", "machines": ["avx2", "neon", "avx2"]}).json()["id"]
        assert [each["state"] for each in http.post(f"/v1/jobs/{id}/cancel").json()["machines"]] == ["cancelled"] * 2
        http.delete(f"/v1/jobs/{id}")
        assert http.get("/v1/jobs").json()["items"] == []


def test_a_machine_goes_to_the_worker_that_is_most_like_it():
    hosts = [imagined_device(machine) for machine in (AVX512, AVX2, NEON)]
    assert [best_host(hosts, name).machine for name in ("avx2", "avx512", "neon", "sse2")] == [AVX2, AVX512, NEON, AVX2]
    assert playing(hosts[1], "avx2") is hosts[1]
    assert playing(hosts[0], "avx2").host_kind == hosts[0].kind != playing(hosts[0], "avx2").kind
