"""Holds a model that was imported with ranges to ONNX Runtime, at several sizes and from one bundle."""

from contextlib import suppress
from itertools import product

import numpy as np

import tilewright
from compiler.errors import ScheduleError
from compiler.ir.sizes import value_at
from tests.compiler.onnx.building import bundled, by_onnx_runtime, imported
from tuner.targets.cpu.host import host_machine
from tuner.targets.cpu.rules import CpuSpace


def as_params(ranges):
    """A pair stands for a range."""
    return {name: {"min": r[0], "max": r[1]} if isinstance(r, tuple) else r for name, r in ranges.items()}


def spread(sizes, count=4):
    """Each corner of the ranges, and some random sizes inside."""
    ends, rng = [(size.low, size.high) for size in sizes], np.random.default_rng(0)
    inside = [tuple(int(rng.integers(low, high + 1)) for low, high in ends) for _ in range(count)]
    points = dict.fromkeys([*product(*ends), *inside])
    return [{size.name: value for size, value in zip(sizes, values, strict=True)} for values in points]


def drawn(network, sizes):
    """Integers are 0 or 1, and 1 at the start of each row, so that they serve both as ids and as a mask."""
    rng, feeds = np.random.default_rng(1), {}
    for tensor in network.inputs:
        shape = [value_at(extent, sizes) for extent in tensor.shape]
        values = rng.standard_normal(shape) if tensor.dtype.is_float else rng.integers(0, 2, shape)
        if shape and not tensor.dtype.is_float:
            values[..., :1] = 1
        feeds[tensor.name] = np.asarray(values, tensor.dtype.numpy_name)
    return feeds


def by_the_rules(program):
    space = CpuSpace(program, host_machine(), 2, False)
    with suppress(ScheduleError):
        return space.schedule(space.design({}))
    return "injective"


def assert_agrees(model, ranges, schedule_of=lambda program: "injective"):
    network = imported(model, **as_params(ranges))
    running = tilewright.load(bundled(network, schedule_of=schedule_of))
    for sizes in spread(network.sizes):
        feeds = drawn(network, sizes)
        for result, expected in zip(running(feeds).values(), by_onnx_runtime(model, feeds), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), sizes
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=str(sizes))
    return network, running
