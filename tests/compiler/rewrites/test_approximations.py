"""What the label "approximate" is given to, and what it warns of."""

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.library import operators
from compiler.rewrites import approximations
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine


def rewrite(rule, stage="Y"):
    return {"op": "rewrite", "stage": stage, "rule": rule}


def test_only_inexact_rewrites_count_and_a_model_names_their_kernels():
    exact = [rewrite("unsigned"), {"op": "parallel", "stage": "Y", "loop": "i"}]
    assert approximations(exact) == []
    model = [{"kernel": "dense_1", "steps": exact}, {"kernel": "up_2", "steps": [rewrite("phases", "Z"), *exact]}]
    assert approximations(model) == [{"rewrite": "phases", "stage": "Z", "kernel": "up_2"}]


@pytest.mark.parametrize(("rule", "counts"), [(None, {9}), ("winograd2", {9}), ("winograd4", {16, 20, 25})])
def test_how_many_pixels_one_nan_pixel_spoils(rule, counts):
    operator, machine, rng = operators()["conv2d"], host_machine(), np.random.default_rng(0)
    params = operator.defaults | {"N": 1, "H": 16, "W": 16, "C": 2, "K": 2}
    program, schedule = parse(operator.source, params), [rewrite(rule)] if rule else []
    code = compiler.generate(program, schedule, machine, 1)
    kernel = tilewright.load(build_bundle(code, schedule, KernelTask(operator.source, params), machine))
    image, weights = (rng.standard_normal(tensor.shape, "float32") for tensor in program.inputs)
    spoilt = set()
    for row, column in np.ndindex(4, 4):  # every place in a tile
        holed = image.copy()
        holed[0, 4 + row, 4 + column] = np.nan
        spoilt.add(np.isnan(kernel(holed, weights)).any(axis=-1).sum())
    assert spoilt == counts
    assert [found["rewrite"] for found in kernel.manifest["approximations"]] == [rule] * bool(rule)
