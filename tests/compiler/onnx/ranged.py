"""Holds a model that was imported with ranges to ONNX Runtime at several sizes, without compiling it."""

import re
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from compiler.frontend import parse
from compiler.graph.programs import stage_program
from compiler.graph.tensors import reachable
from compiler.ir.sizes import value_at
from compiler.onnx import read_model, translate
from compiler.printer import definition_text
from compiler.reference import evaluate
from tests.compiler.onnx.building import by_onnx_runtime


def as_params(ranges):
    """A pair stands for a range."""
    return {name: {"min": r[0], "max": r[1]} if isinstance(r, tuple) else r for name, r in ranges.items()}


def translated(model, **ranges):
    return translate(read_model(model.SerializeToString()), as_params(ranges))


def spread(ranges, count=3):
    """Each corner of the ranges, and some random sizes inside."""
    ends, rng = {name: r for name, r in ranges.items() if isinstance(r, tuple)}, np.random.default_rng(0)
    inside = [tuple(int(rng.integers(low, high + 1)) for low, high in ends.values()) for _ in range(count)]
    return [dict(zip(ends, values, strict=True)) for values in dict.fromkeys([*product(*ends.values()), *inside])]


def drawn(graph, sizes):
    """Integers are 0 or 1, and 1 at the start of each row, so that they serve both as ids and as a mask."""
    rng, feeds = np.random.default_rng(1), {}
    for name, tensor in graph.inputs.items():
        shape = [value_at(extent, sizes) for extent in tensor.shape]
        values = rng.standard_normal(shape) if tensor.dtype.is_float else rng.integers(0, 2, shape)
        if shape and not tensor.dtype.is_float:
            values[..., :1] = 1
        feeds[name] = np.asarray(values, tensor.dtype.numpy_name)
    return feeds


def evaluated(graph, feeds, sizes):
    """Each stage is printed and parsed twice: with its ranges, which proves its reads safe, and with these sizes."""
    values = {tensor: feeds[name] for name, tensor in graph.inputs.items()}
    for stage in reachable(graph.outputs.values())[0]:
        text, names = _proven(stage, graph.sizes)
        operands = [np.asarray(values.get(source, source.data)) for source in stage.sources.values()]
        [values[stage]] = evaluate(parse(text, {name: sizes[name] for name in names}), operands)
    return [values.get(tensor, tensor.data) for tensor in graph.outputs.values()]


@cache
def _proven(stage, sizes):
    text = definition_text(replace(stage_program(stage), sizes=sizes))
    used = {size.name: (size.low, size.high) for size in sizes if re.search(rf"\b{size.name}\b", text)}
    parse(text, as_params(used))
    return text, list(used)


def assert_agrees(model, points=None, **ranges):
    graph = translated(model, **ranges)
    for sizes in points or spread(ranges):
        feeds = drawn(graph, sizes)
        for result, expected in zip(evaluated(graph, feeds, sizes), by_onnx_runtime(model, feeds), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), sizes
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4, err_msg=str(sizes))
    return graph
