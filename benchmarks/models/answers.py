"""What a model should give."""

from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.case import Array


def right_answer(path: Path, inputs: dict[str, Array]) -> Array:
    """ONNX Runtime's, with none of its rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [output] = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, inputs)
    return np.asarray(output)
