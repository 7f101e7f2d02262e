"""Working out a node whose inputs are all constants."""

from functools import lru_cache

import numpy as np
from onnx import NodeProto
from onnx.reference import ReferenceEvaluator

from compiler.frontend import parse
from compiler.ir.program import Program
from compiler.onnx.printing import Definition
from compiler.onnx.terms import Array, Kind, Tensor, reachable
from compiler.onnx.values import Value
from compiler.reference import evaluate


def folded(tensor: Tensor, element_type: int) -> Value:
    """By the reference that checks every kernel, so a node means the same whether or not it is folded."""
    for stage in reachable([tensor])[0]:
        stage.order = tuple(range(stage.rank))
        definition = Definition([stage])
        program = _parsed(definition.text("constant"))
        pairs = zip(definition.arguments, program.inputs, strict=True)
        [result] = evaluate(program, [np.reshape(np.asarray(source.data), read.shape) for source, read in pairs])
        stage.kind, stage.body, stage.data = Kind.given, None, result.reshape(stage.shape)
    value = Value.of(tensor, element_type)
    assert tensor.data is not None
    with np.errstate(all="ignore"):
        narrow = value.declared_data()
    # Weights that were only moved or cast take no more room than the model gives them.
    is_lossless = narrow is not tensor.data and np.array_equal(narrow, tensor.data)
    return Value.of(narrow) if is_lossless else value


def folded_by_onnx(node: NodeProto, opset: int, operands: dict[str, Array]) -> list[Value]:
    """For a node that has no translation. ONNX's evaluator has faults, which the whole model's check would show."""
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(node, opsets={node.domain: opset}).run(None, operands)
    return [Value.of(np.asarray(result)) for result in results]


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Program:
    """Each layer of a network repeats the same arithmetic on shapes."""
    return parse(text, {})
