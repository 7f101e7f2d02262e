"""Which check a model gets, by the kind of file that it came from."""

from pathlib import Path

from tuner.model_check.graph_harness import GraphHarness
from tuner.model_check.harness import ModelHarness
from tuner.records import ModelTask


def model_harness(task: ModelTask, folder: Path) -> ModelHarness:
    if task.onnx.model.is_stored_graph:
        return GraphHarness(task, folder)
    from tuner.model_check.onnx_harness import OnnxHarness  # it needs the `onnx` extra

    return OnnxHarness(task, folder)
