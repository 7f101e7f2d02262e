"""`tilewright.tune` and `tilewright.jit` on NumPy arrays, with no server to start."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

import tilewright
from tests.compiler.onnx.samples import classified, classifier
from tests.service.processes import COMMAND, alive, environment, eventually
from tilewright import helper

SCALED = "def scaled(X: f32[M, N], gain: const[f32[N]]):\n    Y[i:M, j:N] = X[i, j] * gain[j] * Factor\n    return Y\n"


def drawn(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "f4")


def jobs(name):
    return list(helper.HelperClient("cpu").items("jobs", name=name))


def run(script, folder, **options):
    """In a folder whose own modules have the names of ours, and are on the path too."""
    for name in ("db", "service", "compiler", "tuner"):
        (folder / f"{name}.py").write_text("OWNER = 'the user'")
    variables = environment(folder / "home")
    variables["PYTHONPATH"] = os.pathsep.join([str(folder), variables["PYTHONPATH"]])
    head = "import sys, db, service, compiler, tuner, numpy as np, tilewright\nones = lambda *s: np.ones(s, 'f4')\n"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", head + script], cwd=folder, env=variables, **pipes, **options)


def printed(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out


def test_every_kind_of_definition(tmp_path):
    x, gain, model = drawn(3, 5), drawn(5), classifier(5)
    (tmp_path / "saved.tw").write_bytes(b"\xef\xbb\xbf" + SCALED.replace("\n", "\r\n").encode())
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    for definition in SCALED, tmp_path / "saved.tw", str(tmp_path / "saved.tw"):
        assert_allclose(tilewright.jit(definition, {"Factor": 2})(gain=gain, X=x), 2 * x * gain, 1e-6)
    assert len(jobs("scaled")) == 1
    assert_allclose(tilewright.tune("transpose", {"M": 3, "N": 5}, trials=2)(x), x.T)
    assert_allclose(tilewright.jit("ij,j->i")(x, gain), x @ gain, 1e-5)
    assert_allclose(
        tilewright.tune(tmp_path / "net.onnx", {"batch": 3}, trials=0)(x=x)["y"], classified(model, x), 1e-4
    )
    assert_allclose(tilewright.jit(tmp_path / "net.onnx")(x=x[:2])["y"], classified(model, x[:2]), 1e-4)


def test_it_builds_once_for_each_set_of_shapes_however_many_threads_ask():
    op, inputs = tilewright.jit(SCALED.replace("scaled", "threaded"), {"Factor": 3}), [drawn(2, 7), drawn(4, 7)] * 4
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: op(x, np.ones(7, "f4")), inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_allclose(y, 3 * x)
    assert sorted(job.params.M for job in jobs("threaded")) == [2, 4]
    assert_allclose(pickle.loads(pickle.dumps(op))(inputs[0], np.ones(7, "f4"), Factor=5), 5 * inputs[0])


def test_a_range_is_built_once_and_a_changed_const_is_never_stale():
    source = "def ranged(X: f32[M, K], W: const[f32[K, N]]):\n Y[i:M, j:N] = sum[k:K](X[i, k] * W[k, j]) / S\n return Y"
    op, w = tilewright.jit(source, {"M": range(1, 40), "S": range(1, 9)}), drawn(48, 40)
    for rows, divisor in (1, 1), (17, 3), (39, 8):
        w[rows, rows] += 5
        assert_allclose(op(drawn(rows, 48), w, S=divisor), drawn(rows, 48) @ w / divisor, atol=1e-4)
    assert len(jobs("ranged")) == 1
    with pytest.raises(ValueError, match=r"makes M 40, which is outside its range, 1\.\.39"):
        op(drawn(40, 48), w, S=1)


def test_sizes_follow_from_formulas_and_a_librarys_defaults_fill_the_rest():
    y = tilewright.jit("conv2d_grouped", {"T": 2})(np.ones((1, 5, 5, 6), "f4"), np.ones((3, 3, 2, 12), "f4"))
    assert (y.shape, y[0, 1, 1, 0], y[0, 0, 0, 0]) == ((1, 3, 3, 12), 18, 8)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([drawn(2, 3), drawn(4, 5)], ValueError, "disagree about K: axis 1 of input A makes it 3"),
        ([drawn(2, 3), drawn(3)], ValueError, r"input B must have shape \(K, N\)"),
        ([drawn(2, 3), np.ones((3, 2))], TypeError, "input B must have dtype float32, got float64"),
        ([drawn(2, 3)], TypeError, r"matmul takes \(A, B\), got 1"),
    ],
)
def test_unfit_arguments_are_refused_before_anything_is_built(arguments, error, message):
    before = len(jobs("matmul"))
    with pytest.raises(error, match=message):
        tilewright.jit("matmul")(*arguments)
    assert len(jobs("matmul")) == before


@pytest.mark.parametrize("line", ["    Y[i:N] = expp(X[i])", "    Y[i:N] = X[i] +* 2", "    Y[i:N] = X[i + 1]"])
def test_a_fault_is_an_exception_that_shows_the_line(line):
    source = f"def bad(X: f32[N]):\n{line}\n    return Y"
    for attempt in lambda: tilewright.tune(source, {"N": 4}), lambda: tilewright.jit(source)(drawn(4)):
        with pytest.raises(tilewright.DefinitionError, match=r"^line 2, column") as caught:
            attempt()
        assert str(caught.value).splitlines()[1:] == [line, " " * (caught.value.problem.column - 1) + "^"]


def test_a_slip_in_a_field_is_named():
    with pytest.raises(tilewright.ServiceError, match="secnds: there is no such field"):
        tilewright.jit("softmax", secnds=3)(drawn(2, 2))
    with pytest.raises(tilewright.ServiceError, match="target: Input should be"):
        tilewright.tune("softmax", target="tpu")


def test_a_helper_that_was_killed_is_replaced():
    op, process = tilewright.jit("norm"), helper.start()._process
    process.kill()
    process.wait()
    assert_allclose(op(np.full((2, 2), 3, "f4")), 6)


def test_jobs_go_to_the_server_if_one_is_named(server, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_SERVER", server.url)
    assert_allclose(tilewright.jit(SCALED.replace("scaled", "remote"), {"Factor": 7})(drawn(1, 2), drawn(2) * 0), 0)
    assert [job.state for job in server.client.items("jobs", name="remote")] == ["succeeded"]


def test_a_notebook_gets_one_live_line(monkeypatch):
    monkeypatch.setattr(
        "sys.stderr", stream := type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    )
    tilewright.tune("rms_norm", {"M": 3, "N": 9}, trials=3)
    assert "\rrms_norm ━" in stream.getvalue() and "\n" not in stream.getvalue()


def test_processes_share_a_database_and_the_next_one_takes_a_better_kernel_with_no_helper(tmp_path):
    script = (
        "op = tilewright.jit('matmul'); a = ones(64, 64); assert (op(a, a) == 64).all() and db.OWNER == 'the user'\n"
        "print('tilewright.helper' in sys.modules, len(op.built_for([a, a]).kernel.schedule))"
    )
    sizes, options = ["-p", "M=64", "K=64", "N=64"], {"env": environment(tmp_path / "home"), "check": True}
    subprocess.run([*COMMAND, "tune", "matmul", *sizes, "--schedule", "naive"], **options)
    assert [printed(each) for each in [run(script, tmp_path), run(script, tmp_path)]].count("True 0\n") >= 1
    assert printed(run(script, tmp_path)) == "False 0\n"
    subprocess.run([*COMMAND, "tune", "matmul", *sizes, "--trials", "0"], **options)
    has_helper, steps = printed(run(script, tmp_path)).split()
    assert has_helper == "False" and int(steps) > 0


def test_ctrl_c_cancels_the_job_and_leaves_no_process(tmp_path):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background shell ignores it
        "try: tilewright.tune('matmul', seconds=600)\n"
        "except KeyboardInterrupt: print(tilewright.jit('ij->ji')(ones(1, 2)).shape)"
    )
    with run(script, tmp_path, start_new_session=True) as user:
        next(line for line in user.stderr if "best" in line)
        family = psutil.Process(user.pid).children(recursive=True)
        os.killpg(user.pid, signal.SIGINT)
        assert printed(user) == "(2, 1)\n"
    eventually(lambda: not alive(family))
    listed = subprocess.check_output([*COMMAND, "jobs", "--json"], env=environment(tmp_path / "home"))
    assert [(job["state"], bool(job["kernel_id"])) for job in json.loads(listed)][-1] == ("cancelled", True)


def test_a_gradient_from_the_command_line_over_a_range(tmp_path):
    (tmp_path / "scaled.tw").write_text(SCALED)
    words = [
        "scaled.tw",
        "-p",
        "M=1..9",
        "N=4",
        "Factor=2",
        "--gradient",
        "gain",
        "X",
        "--trials",
        "0",
        "--out",
        "g.zip",
    ]
    subprocess.run([*COMMAND, "tune", *words], cwd=tmp_path, env=environment(tmp_path / "home"), check=True)
    x, gain, seed = drawn(7, 4), drawn(4), drawn(7, 4) ** 2
    of_gain, of_x = tilewright.load(tmp_path / "g.zip")(X=x, gain=gain, dY=seed)
    assert_allclose(of_gain, 2 * (x * seed).sum(0), 1e-5)
    assert_allclose(of_x, 2 * gain * seed, 1e-5)
