"""TVM MetaSchedule, in its default CPU space. It runs in an environment of its own, which has no Tilewright.

`python -m benchmarks.kernels.peers.tvm OPERATOR PARAMS THREADS TRIALS FOLDER` tunes, and `ways` loads the result.
"""

import json
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import tvm
from tvm import te

from benchmarks.case import Case, Way, blank

VERSION = tvm.__version__
PLACES_ITS_THREADS = True


def ways(case: Case, threads: int, folder: Path) -> Iterator[Way]:
    library = tvm.runtime.load_module(str(folder / "kernel.so"))
    tensors = [tvm.runtime.tensor(array) for array in (*case.inputs, blank(case.expected))]
    yield Way("MetaSchedule", partial(library["main"], *tensors), lambda _, alive=library: tensors[-1].numpy())


def definition(operator: str, p: dict[str, int]) -> list[Any]:
    """The library operator's inputs and output, as tensor expressions."""
    if operator == "softmax":
        x = te.placeholder((p["M"], p["N"]), name="X")
        j, k = (te.reduce_axis((0, p["N"]), name) for name in "jk")
        top = te.compute((p["M"],), lambda i: te.max(x[i, j], axis=j), name="top")
        e = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]), name="E")
        total = te.compute((p["M"],), lambda i: te.sum(e[i, k], axis=k), name="total")
        return [x, te.compute(x.shape, lambda i, j: e[i, j] / total[i], name="Y")]
    if operator in ("matmul", "dense_relu"):
        x, w = te.placeholder((p["M"], p["K"]), name="X"), te.placeholder((p["K"], p["N"]), name="W")
        k = te.reduce_axis((0, p["K"]), "k")
        z = te.compute((p["M"], p["N"]), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k), name="Z")
        return [x, w, z] if operator == "matmul" else [x, w, *_bias_relu(z)]

    pad, stride = p["P"], p["T"]
    x = te.placeholder((p["N"], p["H"], p["W"], p["C"]), name="X")
    padded = te.compute(
        (p["N"], p["H"] + 2 * pad, p["W"] + 2 * pad, p["C"]),
        lambda n, h, w, c: te.if_then_else(
            te.all(h >= pad, h < p["H"] + pad, w >= pad, w < p["W"] + pad), x[n, h - pad, w - pad, c], 0.0
        ),
        name="padded",
    )
    r, s, c = (te.reduce_axis((0, p[name]), name.lower()) for name in "RSC")
    image = p["N"], (p["H"] + 2 * pad - p["R"]) // stride + 1, (p["W"] + 2 * pad - p["S"]) // stride + 1
    depthwise = operator == "conv2d_depthwise"
    f = te.placeholder((p["R"], p["S"], p["C"]) + (() if depthwise else (p["K"],)), name="F")

    def convolve(n: Any, h: Any, w: Any, k: Any) -> Any:
        if depthwise:
            return te.sum(padded[n, h * stride + r, w * stride + s, k] * f[r, s, k], axis=[r, s])
        return te.sum(padded[n, h * stride + r, w * stride + s, c] * f[r, s, c, k], axis=[r, s, c])

    z = te.compute((*image, f.shape[-1]), convolve, name="Z")
    return [x, f, z] if depthwise else [x, f, *_bias_relu(z)]


def _bias_relu(z: Any) -> list[Any]:
    bias = te.placeholder((z.shape[-1],), name="bias")
    return [bias, te.compute(z.shape, lambda *at: te.max(z[at] + bias[at[-1]], 0.0), name="Y")]


def _load_intrinsics(target: Any) -> None:
    """This import takes a minute, which does not count as tuning. Skipped where TVM's rules have no use for it."""
    name, has = "tvm.s_tir.tensor_intrin", partial(tvm.target.codegen.target_has_features, target=target)
    if platform.machine() == "x86_64" and not has("avx512bw") and not has("avxvnni"):
        sys.modules[name] = ModuleType(name)
    import_module(name)


def tune(operator: str, params: dict[str, int], threads: int, trials: int, folder: Path) -> None:
    """Write kernel.so, and tuning.json with the best time that TVM had measured after each batch of trials."""
    from tvm.ir.utils import derived_object
    from tvm.s_tir import meta_schedule
    from tvm.s_tir.meta_schedule.measure_callback import MeasureCallback, PyMeasureCallback

    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    _load_intrinsics(target)
    costs: list[float] = []
    progress: list[dict[str, float]] = []
    start = time.perf_counter()

    @derived_object
    class Recorder(PyMeasureCallback):  # type: ignore[misc]
        def apply(self, scheduler: Any, task: int, candidates: Any, built: Any, results: Any) -> None:
            runs = [[float(seconds) for seconds in result.run_secs] for result in results if result.run_secs]
            costs.extend(sum(run) / len(run) for run in runs)
            if costs:
                progress.append({"seconds": time.perf_counter() - start, "trials": len(costs), "best": min(costs)})

    def build(module: Any, target: Any, params: Any) -> Any:
        """The default spends a minute a batch on importing tensor intrinsics that these f32 rows never use."""
        from tvm.driver import build

        return build(module, target=target)

    function = te.create_prim_func(definition(operator, params))
    with tempfile.TemporaryDirectory() as scratch:
        database = meta_schedule.tune_tir(
            function,
            target,
            scratch,
            trials,
            num_trials_per_iter=min(64, trials),
            builder=meta_schedule.builder.LocalBuilder(max_workers=threads, f_build=build, timeout_sec=60),
            measure_callbacks=[Recorder(), *MeasureCallback.create("default")],
            num_tuning_cores=threads,
            seed=1,
        )
        seconds = time.perf_counter() - start
        best = meta_schedule.tir_integration.compile_tir(database, function, target)
    folder.mkdir(parents=True, exist_ok=True)
    build(best.mod, target, None).export_library(str(folder / "kernel.so"))
    (folder / "tuning.json").write_text(json.dumps({"seconds": seconds, "trials": len(costs), "progress": progress}))


if __name__ == "__main__":
    tune(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), Path(sys.argv[5]))
