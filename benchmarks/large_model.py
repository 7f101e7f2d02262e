"""The memory and disk that tuning a large model takes, through a real server and the command line.

python -m benchmarks.large_model [--megabytes 250] [--layers 8] [--external] [--cluster] [--onnx FILE -p NAME=SIZE ...]

Memory is the PSS of the server, the command and all that they start, in which shared pages count once. Linux only.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from math import isqrt
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper

from tests.service.processes import COMMAND, Server, Worker, environment

POLL_SECONDS, SETTLE_SECONDS = 0.1, 5

LOADING = """
import sys, numpy, psutil, tilewright
before = psutil.Process().memory_info().rss
model = tilewright.load(sys.argv[1])
model(*(numpy.ones(spec.shape, spec.dtype) for spec in model.entry.inputs[:-1]))
print(psutil.Process().memory_info().rss - before)
"""


def write_model(folder: Path, megabytes: int, layers: int, external: bool) -> Path:
    """Square dense layers. External weights are written one at a time, so they may be larger than memory."""
    width, rng = isqrt(megabytes * 10**6 // (4 * layers)), np.random.default_rng(0)
    nodes, weights = [], []
    for n in range(layers):
        values = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        weights.append(weight := TensorProto(name=f"w{n}", dims=values.shape, data_type=TensorProto.FLOAT))
        if external:
            with (folder / "model.data").open("ab") as file:
                place = {"location": "model.data", "offset": file.tell(), "length": file.write(values.data)}
            weight.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())
            weight.data_location = TensorProto.EXTERNAL
        else:
            weight.raw_data = values.tobytes()
        nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"]))
        nodes.append(helper.make_node("Tanh", [f"y{n}"], [f"x{n + 1}"]))
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [8, width]) for n in (0, layers))
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def memory() -> Counter[str]:
    """The PSS of this benchmark's descendants, by what they are."""
    used = Counter[str]()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, IndexError):
            words = process.cmdline()
            role = words[4].rpartition(":")[2] if words[1] == "-P" else process.name()
            used[role] += process.memory_full_info().pss
    return used


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {"megabytes": 250, "layers": 8, "trials": 4, "tunings": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--external", action="store_true", help="keep the weights in a file beside the model")
    parser.add_argument("--cluster", action="store_true", help="measure on a Dask worker")
    parser.add_argument("--onnx", type=Path, help="a model of your own, alone in its folder with its external data")
    parser.add_argument("-p", nargs="+", default=[], metavar="NAME=SIZE", help="its symbolic dimensions")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        home, bundle = folder / "home", folder / "model.zip"
        model = options.onnx or write_model(folder, options.megabytes, options.layers, options.external)
        size = size_of(model.parent)

        def report(what: str, amount: int, parts: Counter[str] | None = None) -> None:
            shares = ", ".join(f"{role} {used / 1e6:.0f}" for role, used in (parts or Counter()).most_common(6))
            print(f"{what:<26}{amount / 1e6:7.0f} MB {amount / size:5.2f}×  {shares}", flush=True)

        def report_settled(what: str) -> None:
            time.sleep(SETTLE_SECONDS)
            report(what, (used := memory()).total(), used)

        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        server = stack.enter_context(Server(home, *["--cluster", address] * options.cluster))
        if options.cluster:
            stack.enter_context(Worker(folder / "worker", address))
        server.client.tune(operator="matmul", params=dict.fromkeys("MKN", 16), trials=0)
        report("the model's files", size)
        report_settled("memory before")
        for number in range(1, options.tunings + 1):
            command = [*COMMAND, "tune", model, "--server", server.url, "--out", bundle, f"--trials={options.trials}"]
            command += ["-p", *options.p] if options.p else []
            peak, highest = Counter[str](), Counter[str]()
            with subprocess.Popen(command, env=environment(home), stdout=subprocess.DEVNULL) as tuning:
                while tuning.poll() is None:
                    used = memory()
                    peak, highest = max(peak, used, key=Counter.total), highest | used
                    time.sleep(POLL_SECONDS)
            if tuning.returncode:
                sys.exit(f"tuning failed\n{server.log.read_text()[-2000:]}")
            report(f"tuning {number}: peak memory", peak.total(), peak)
            report("  each process's own peak", highest.total(), highest)
            report_settled(f"tuning {number}: memory after")
            report(f"tuning {number}: data folder", size_of(home))
        report(
            "loaded and called once", int(subprocess.check_output([sys.executable, "-c", LOADING, os.fspath(bundle)]))
        )


if __name__ == "__main__":
    main()
