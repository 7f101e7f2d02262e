"""What a model should give."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

import tilewright
from benchmarks.case import Array, Case

_LEEWAY = 1.25  # times the error of a quantised file as it is written


def case_of(name: str, params: dict[str, int], inputs: dict[str, Array], path: Path, original: Path | None) -> Case:
    """`original` is the float model that a quantised one was made from."""
    case = Case(name, {**params}, list(inputs.values()), right_answer(original or path, inputs))
    return replace(case, most_error=_LEEWAY * case.error(right_answer(path, inputs))) if original else case


def errors(case: Case, inputs: dict[str, Array], path: Path, bundle: Path) -> dict[str, float]:
    """How far a quantised model is from its original: as our bundle, and under ONNX Runtime's usual settings."""
    [ours] = tilewright.load(bundle)(inputs).values()
    [theirs] = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)
    return {"ours": case.error(ours), "onnxruntime": case.error(np.asarray(theirs))}


def right_answer(path: Path, inputs: dict[str, Array]) -> Array:
    """ONNX Runtime's, with none of its rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    [output] = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, inputs)
    return np.asarray(output)
