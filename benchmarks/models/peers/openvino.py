"""OpenVINO, set for latency, with static shapes and bound inputs and outputs."""

import sys
from collections.abc import Iterator

from benchmarks.case import Case, Way, blank
from benchmarks.models.peers import Entry

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would send a report

import openvino  # noqa: E402

VERSION = openvino.__version__.partition("-")[0]
PLACES_ITS_THREADS = True


def ways(case: Case, threads: int, entry: Entry) -> Iterator[Way]:
    core, inputs = openvino.Core(), entry.inputs(case)
    model = core.read_model(entry.file)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # as ours; left alone it takes bf16 where the processor has it
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than that
    }
    for name, pinned in ("pinned threads", True), ("free threads", False):
        request = core.compile_model(model, "CPU", settings | {"ENABLE_CPU_PINNING": pinned}).create_infer_request()
        output = blank(case.expected)
        for label, array in inputs.items():
            request.set_tensor(label, openvino.Tensor(array, shared_memory=True))
        request.set_output_tensor(openvino.Tensor(output, shared_memory=True))
        yield Way(
            name, lambda request=request: request.infer(share_outputs=True), lambda _, kept=(output, case): kept[0]
        )
