"""From an ONNX model to a loaded bundle, under the default schedule and with no search."""

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

import compiler
import tilewright
from compiler.frontend import parse
from compiler.onnx import import_model, read_model
from tilewright.bundle import Bundle
from tilewright.weights import sha256_of
from tuner.building.linking import linked
from tuner.building.packaging import build_bundle
from tuner.records import Candidate, Task
from tuner.targets.cpu.host import host_machine


def written(text, opset=17, **weights):
    """A graph in ONNX's own notation. A weight that is given as a shape is random, and from 0.5 to 1.5 if a vector."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.acme" : 1]>\n{text}')
    rng = np.random.default_rng(0)
    for name, value in weights.items():
        if isinstance(value, tuple):
            drawn = rng.uniform(0.5, 1.5, value) if len(value) == 1 else rng.standard_normal(value) / 4
            value = drawn.astype("f4")
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def by_onnx_runtime(model, feeds):
    """The outputs of the whole file, with its graph rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def imported(model, **params):
    return import_model(read_model(model.SerializeToString()), params, "net")


def candidate_of(network, machine=None, schedule_of=lambda program: "injective"):
    machine = machine or host_machine()
    programs = [parse(text, network.params(number)) for number, text in enumerate(network.definitions.values())]
    steps = [compiler.resolve_schedule(program, schedule_of(program)) for program in programs]
    kernels = [Candidate(own, compiler.generate(p, own, machine, 2)) for p, own in zip(programs, steps, strict=True)]
    return linked(network, (sha256_of(network.weight_chunks()), network.weight_bytes), kernels, machine, 2)


def bundled(network, machine=None, **options):
    whole = candidate_of(network, machine, **options)
    detached = build_bundle(whole.code, whole.schedule, Task(network.text(), threads=2), machine or host_machine())
    return b"".join(Bundle.read(detached).stream(network.weight_chunks()))


def loaded(model, **params):
    return tilewright.load(bundled(imported(model, **params)))
