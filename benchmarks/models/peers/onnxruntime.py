"""ONNX Runtime with all of its optimisations on, and with bound inputs and outputs."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import onnxruntime
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.case import Case, Way, blank
from benchmarks.models.peers import Entry

VERSION = onnxruntime.__version__


def ways(case: Case, threads: int, entry: Entry) -> Iterator[Way]:
    for name, model in _models(entry.file, entry.is_transformer):
        yield _way(name, case, entry, _session(model, threads, {}))
        if case.params:  # fixed dimensions let it fold more, and make it fuse differently
            yield _way(f"{name}, with fixed dimensions", case, entry, _session(model, threads, case.params))


@lru_cache(1)
def _models(file: Path, is_transformer: bool) -> list[tuple[str, bytes]]:
    models = [("the file", file.read_bytes())]
    for attention in (True, False) if is_transformer else ():  # its fused attention is not always the faster
        fusions = FusionOptions("bert")
        fusions.enable_attention = attention
        optimised = optimize_model(str(file), optimization_options=fusions)
        optimised.topological_sort()
        name = "transformer optimiser" + ", attention unfused" * (not attention)
        models.append((name, optimised.model.SerializeToString()))
    return models


def _session(model: bytes, threads: int, dimensions: dict[str, int | float]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for symbol, size in dimensions.items():
        options.add_free_dimension_override_by_name(symbol, size)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _way(name: str, case: Case, entry: Entry, session: onnxruntime.InferenceSession) -> Way:
    binding, output = session.io_binding(), blank(case.expected)
    for label, array in entry.inputs(case).items():
        binding.bind_ortvalue_input(label, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)
    return Way(name, partial(session.run_with_iobinding, binding), lambda _, alive=case: output)
