"""The rounding error of compiled convolutions, with and without each Winograd rewrite. Run it as a module."""

import numpy as np

import compiler
import tilewright
from compiler.frontend import parse
from compiler.library import operators
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine


def errors(rule, size, channels):
    """The largest and the RMS error against float64, as fractions of the outputs' RMS."""
    operator, machine, rng = operators()["conv2d"], host_machine(), np.random.default_rng(0)
    params = operator.defaults | {"H": size, "W": size, "C": channels, "K": channels}
    program = parse(operator.source, params)
    schedule = [{"op": "rewrite", "stage": "Y", "rule": rule}] if rule else []
    code = compiler.generate(program, schedule, machine, 1)
    kernel = tilewright.load(build_bundle(code, schedule, KernelTask(operator.source, params), machine))
    image, weights = (rng.standard_normal(tensor.shape, "float32") for tensor in program.inputs)
    padded = np.pad(image.astype("float64"), [(0, 0), (1, 1), (1, 1), (0, 0)])
    exact = sum(padded[:, r : r + size, s : s + size] @ weights[r, s] for r in range(3) for s in range(3))
    error = (kernel(image, weights) - exact) / np.sqrt(np.mean(exact**2))
    return np.abs(error).max(), np.sqrt(np.mean(error**2))


if __name__ == "__main__":
    for rule in (None, "winograd2", "winograd4"):
        print("{}: largest {:.1e}, RMS {:.1e}".format(rule or "none", *errors(rule, 56, 64)))
