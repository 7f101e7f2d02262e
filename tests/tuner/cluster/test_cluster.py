import shutil
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import tilewright
from tests.compiler.onnx.building import candidate_of, imported
from tests.compiler.onnx.samples import classifier
from tests.tuner.measure.planted import DOUBLE, candidate, eventually, followed_by, hanging, is_gone, never, results
from tests.tuner.model_check.test_check import model_task
from tilewright.bundle import Bundle
from tuner.cluster import Cluster, ClusterError, Scheduler, make_certificates, roster, run_worker
from tuner.measure import UncheckableError
from tuner.records import KernelTask, TrialState
from tuner.targets.cpu.device import local_device

EXTERNS = Path(__file__).parents[3] / "examples" / "externs"

# It also refuses to aim a socket anywhere but at loopback, as Dask does when it is left to find its own address.
WORKER = """
import os, sys
from pathlib import Path
from tuner.cluster import run_worker

def watch(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            print(event, arguments[1], file=sys.stderr)
            os._exit(3)

sys.addaudithook(watch)
name, folder, externs, keys, *addresses = sys.argv[1:]
run_worker(addresses, name=name, folder=Path(folder), extern_folder=externs, certificates=Path(keys) if keys else None)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("data")
    local_device(path)
    return path


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_worker(stack, folder):
    def start(name, *addresses, certificates=""):
        command = [sys.executable, "-P", "-c", WORKER, name, folder, EXTERNS, certificates, *addresses]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    return start


def names(scheduler):
    return [worker.name for worker in scheduler.workers()]


def listening(pid):
    return {c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN}


def test_a_worker_serves_two_servers_over_tls_and_rejoins(stack, start_worker, folder, tmp_path):
    make_certificates(keys := tmp_path / "keys")
    before = listening(None)
    first, second = (stack.enter_context(Scheduler("127.0.0.1:0", keys)) for _ in range(2))
    assert {f"{ip}:{port}" for ip, port in listening(None) - before} == {first.address, second.address}
    assert first.workers() == []

    process = start_worker("one", first.address, second.address, certificates=keys)
    eventually(lambda: names(first) == names(second) == ["one"])
    assert [address.ip for address in listening(process.pid)] == ["127.0.0.1"] * 2
    cluster = stack.enter_context(Cluster(first.address, keys))
    [device] = cluster.workers()[0].devices
    assert device == local_device(folder) == first.workers()[0].devices[0]

    task = KernelTask((EXTERNS / "gated_average.tw").read_text(), {"B": 2, "T": 9}, extern_folder=str(EXTERNS))
    bench, right = cluster.bench(device), candidate(task)
    task = replace(task, extern_folder=str(tmp_path / "only on the server"))
    good, wrong = results(bench, task, [right, followed_by(right, "((float *)args[2])[7] = 0;")])
    assert tilewright.load(good.bundle).name == "gated_average"
    assert wrong.state is TrialState.wrong and "H[0, 7]" in wrong.error
    timed, broken = bench.compare(task, [good.bundle, b"junk"], 0.05, never)
    assert timed.value > 0 and broken is None
    hopeless = KernelTask("def f(X: f32[4]):\n    Y[i:4] = log(-1 - abs(X[i]))\n    return Y")
    with pytest.raises(UncheckableError):
        results(bench, hopeless, [candidate(hopeless)])

    second.close()
    restarted = stack.enter_context(Scheduler(second.address, keys))
    eventually(lambda: names(restarted) == ["one"])
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    eventually(lambda: not names(first))


def test_no_trial_is_lost_or_repeated_when_workers_die_leave_and_join(stack, start_worker, tmp_path):
    scheduler = stack.enter_context(Scheduler("127.0.0.1:0"))
    doomed, leaving = start_worker("doomed", scheduler.address), start_worker("leaving", scheduler.address)
    eventually(lambda: len(names(scheduler)) == 2)
    cluster, reports, ended = stack.enter_context(Cluster(scheduler.address)), [], []
    bench = cluster.bench(cluster.workers()[0].devices[0], reports.append)
    assert bench.width == 2 * bench.device.cores

    started, go = tmp_path / "started", tmp_path / "go"
    calls = "int mkdir(const char *, int), access(const char *, int);"
    held = followed_by(candidate(DOUBLE), f'{calls} mkdir("{started}", 0700); while (access("{go}", 0)) {{}}')
    job = stack.enter_context(ThreadPoolExecutor()).submit(
        lambda: list(bench.measure(DOUBLE, [held] * 5, None, lambda: bool(ended)))
    )
    stack.callback(ended.append, True)
    eventually(lambda: started.exists() and {worker.state for worker in scheduler.workers()} == {"busy"})
    children = psutil.Process(doomed.pid).children(recursive=True)
    doomed.kill()
    leaving.terminate()
    assert leaving.wait(30) == 0
    eventually(lambda: reports and all(map(is_gone, children)))
    assert bench.device.kind in reports[0]

    go.touch()
    start_worker("late", scheduler.address)
    found = job.result(60)
    assert Counter(position for position, _ in found) == Counter(range(5))
    assert {measurement.state for _, measurement in found} == {TrialState.succeeded}
    assert reports[1:] == [None]

    # Stopping reaches a kernel that is running, so that the worker is free for the next job.
    assert not list(
        bench.measure(DOUBLE, [hanging(candidate(DOUBLE), tmp_path / "hung")], None, (tmp_path / "hung").exists)
    )
    [worker] = [p for p in psutil.Process().children() if not is_gone(p) and "late" in p.cmdline()]
    eventually(lambda: not any("run_kernels" in " ".join(p.cmdline()) for p in worker.children() if not is_gone(p)), 5)

    # Work for another kind of device never goes to this worker.
    other = cluster.bench(replace(bench.device, kind="another-kind"), (waits := []).append)
    assert not list(other.measure(DOUBLE, [candidate(DOUBLE)], None, lambda: bool(waits)))

    scheduler.close()
    with pytest.raises(ClusterError, match="cannot reach the scheduler"):
        results(bench, DOUBLE, [candidate(DOUBLE)])


def test_a_model_reaches_a_worker_in_chunks_and_only_once(stack, start_worker, tmp_path, monkeypatch):
    scheduler = stack.enter_context(Scheduler("127.0.0.1:0"))
    first = start_worker("first", scheduler.address)
    network = imported(model := classifier(), batch=3)
    task, whole = model_task(model, network, tmp_path / "files", batch=3), candidate_of(network)
    eventually(lambda: names(scheduler))
    cluster, chunks = stack.enter_context(Cluster(scheduler.address)), []
    bench, submit = cluster.bench(cluster.workers()[0].devices[0]), cluster.submit

    def noting_chunks(device, function, *arguments, **options):
        chunks.extend(arguments[2:] if function.__name__ == "receive_chunk" else ())
        return submit(device, function, *arguments, **options)

    monkeypatch.setattr(cluster, "submit", noting_chunks)
    monkeypatch.setattr("tuner.cluster.bench.CHUNK_BYTES", 4000)
    [measured], size = results(bench, task, [whole]), task.onnx.model.size + task.weights.size
    assert max(map(len, chunks)) == 4000 and sum(map(len, chunks)) == size
    assert Bundle.read(measured.bundle).weights is None

    shutil.rmtree(tmp_path / "files")  # the worker has copies of its own
    assert bench.compare(task, [measured.bundle], 0.01, never)[0].value > 0 and sum(map(len, chunks)) == size

    first.kill()
    start_worker("second", scheduler.address)
    task = model_task(model, network, tmp_path / "files", batch=3)
    assert bench.compare(task, [measured.bundle], 0.01, never)[0].value > 0 and sum(map(len, chunks)) == 2 * size


def test_a_worker_of_an_earlier_release_is_named_once_and_gets_no_work(folder, caplog):
    device = local_device(folder)
    greetings = {
        "old": {"tilewright": '{"name": "old", "devices": [{"target": "cpu"}]}'},
        "new": {roster.GREETING: roster.greeting("new", [device])},
    }
    workers = {n: SimpleNamespace(extra=extra, address=n, processing=(), last_seen=0) for n, extra in greetings.items()}
    for _ in range(2):
        assert [info.name for info in roster.workers_in(roster.rows_of(SimpleNamespace(workers=workers)))] == ["new"]
    assert caplog.text.count("the worker at old runs another release") == 1
    assert roster.resource(device) != f"cpu:{device.kind}"  # which is what the old worker offers


def test_other_certificates_are_refused(stack, start_worker, tmp_path):
    ours, theirs, mixed = (tmp_path / name for name in ("ours", "theirs", "mixed"))
    for path in (ours, theirs, mixed):
        make_certificates(path)
    assert (ours / "cluster.key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(ClusterError, match="exists already"):
        make_certificates(ours)
    scheduler = stack.enter_context(Scheduler("127.0.0.1:0", ours))
    stranger = start_worker("stranger", scheduler.address, certificates=theirs)
    (mixed / "ca.pem").write_bytes((ours / "ca.pem").read_bytes())  # it trusts the server, but is not trusted
    for certificates in (theirs, mixed, None):
        with pytest.raises(ClusterError, match="cannot reach the scheduler"):
            Cluster(scheduler.address, certificates)
    assert "has other certificates" in stranger.communicate(timeout=60)[1]
    assert not names(scheduler)


@pytest.mark.parametrize("start", [Scheduler, Cluster, run_worker])
def test_bad_settings_are_refused_before_any_socket_is_made(start, tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "bind", None)
    monkeypatch.setattr(socket.socket, "connect", None)
    for address in ("0.0.0.0:8786", "tuning.invalid:8786", "[::]:8786"):
        with pytest.raises(ClusterError, match="needs mutual TLS"):
            start(address)
    for address in ("8786", ":8786", "127.0.0.1", "127.0.0.1:http", "127.0.0.1:99999", "inproc://a:1"):
        with pytest.raises(ClusterError, match="HOST:PORT"):
            start(address)
    with pytest.raises(ClusterError, match=r"must hold a readable ca\.pem"):
        start("127.0.0.1:8786", certificates=tmp_path)


def test_a_taken_port_and_a_missing_device_are_named():
    with Scheduler("127.0.0.1:0") as scheduler, pytest.raises(ClusterError, match=r"cannot listen.*in use"):
        Scheduler(scheduler.address)
    with pytest.raises(ClusterError, match="no device for the target 'cuda'"):
        run_worker("127.0.0.1:8786", ["cuda"])


def test_importing_does_not_import_dask():
    check = "import sys, tuner.cluster; sys.exit('distributed' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
