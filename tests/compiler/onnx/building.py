"""From an ONNX model to a loaded bundle, under the default schedule and with no search."""

import compiler
import tilewright
from compiler.codegen.network import link
from compiler.frontend import parse
from compiler.onnx import import_model, read_model
from tuner.host import host_machine
from tuner.packaging import build_bundle
from tuner.records import Task


def imported(model, **params):
    return import_model(read_model(model.SerializeToString()), params, "net")


def bundled(network, threads=2):
    machine = host_machine()
    kernels = [
        compiler.generate(parse(text, {}), "injective", machine, threads) for text in network.definitions.values()
    ]
    return build_bundle(link(network, kernels, machine, threads), [], Task(network.text()), machine)


def loaded(model, **params):
    return tilewright.load(bundled(imported(model, **params)))
