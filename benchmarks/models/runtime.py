"""ONNX Runtime with all of its optimisations on, and with bound inputs and outputs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnxruntime

from benchmarks.case import Array, Way, aligned

VERSION = onnxruntime.__version__


def session_for(
    model: Path, inputs: dict[str, Array], threads: int, fixed: bool = True
) -> onnxruntime.InferenceSession:
    """It is told the symbolic dimensions if `fixed`, which lets it fold more and makes it fuse differently."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    if not fixed:
        return session
    for described in session.get_inputs():
        for symbol, size in zip(described.shape, inputs[described.name].shape, strict=True):
            if isinstance(symbol, str):
                options.add_free_dimension_override_by_name(symbol, size)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def ways(_: None, threads: int, model: Path, inputs: dict[str, Array]) -> Iterator[Way]:
    inputs = {name: aligned(array) for name, array in inputs.items()}
    for name, fixed in (("as it is", False), ("with fixed dimensions", True)):
        session = session_for(model, inputs, threads, fixed)
        binding, outputs = session.io_binding(), list(map(aligned, session.run(None, inputs)))
        for label, array in inputs.items():
            binding.bind_ortvalue_input(label, onnxruntime.OrtValue.ortvalue_from_numpy(array))
        for described, array in zip(session.get_outputs(), outputs, strict=True):
            binding.bind_output(described.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        yield Way(name, partial(session.run_with_iobinding, binding), lambda _, kept=(inputs, outputs): kept[1][0])
