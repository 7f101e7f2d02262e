"""Finding the node to blame when a whole model fails its check."""

from collections.abc import Mapping
from contextlib import suppress

from onnx import helper, numpy_helper

from compiler.errors import ModelError
from compiler.onnx.translation import constant_outputs
from compiler.reference.estimate import Array
from tuner.model_check.agreement import first_difference, margins
from tuner.model_check.oracle import Oracle, Visit
from tuner.model_check.runtime import model_of


def first_divergence(oracle: Oracle, feeds: Mapping[str, Array], tolerance: float) -> str | None:
    """Each node's translation is given the oracle's operands, so an earlier node's error cannot be laid on it."""
    found: list[str] = []

    def compare(visit: Visit) -> None:
        if not found and (difference := _difference(visit, oracle.opset, tolerance)):
            found.append(f"{visit.label}, whose {difference}")

    oracle.run(feeds, observe=compare)
    return found[0] if found else None


def _difference(visit: Visit, opset: int, tolerance: float) -> str | None:
    node, model = visit.node, model_of(visit.node, opset)
    operands = {name: value for name, value in zip(node.input, visit.inputs, strict=True) if value}
    for name, value in operands.items():
        array = value.declared() if node.op_type == "CastLike" and name != node.input[0] else value.array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    wanted = [value for value in visit.outputs if value]
    for output, value in zip(model.graph.output, wanted, strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.array.dtype), None))
    with suppress(ModelError):  # it was never translated, as when only its shape is read
        for output, result, value in zip(model.graph.output, constant_outputs(model), wanted, strict=True):
            name = f"output {output.name!a}"
            if difference := first_difference(name, result, value.array, margins(value.array, tolerance)):
                return difference
    return None
