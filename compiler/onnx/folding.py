"""Works out a node that has only constant inputs and no translation, with ONNX's own evaluator.

That evaluator has faults, which the check of the whole model would show.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from compiler.graph.limits import Budget
from compiler.network import Array
from compiler.onnx.values import Value

# For each element of its result, one of these may read a whole operand or window, and may copy it too. The evaluator
# takes no limits, so they are charged for that worst case. Any other operator is charged for a pass over its tensors.
_REREADING = {"Conv", "Pool", "MatMul", "Gemm", "Einsum", "Attention", "RNN", "GRU", "LSTM", "Det", "DFT", "STFT"}
_REREADING |= {"Resize", "Upsample", "LRN", "RoiAlign", "Col2Im"}
_WORKING_BYTES = 8  # it may compute in f64 or i64

# No inference can size their results, but these have at most one entry for each element and axis of an operand.
SIZED_BY_DATA = ("Compress", "NonZero", "Unique")


def charge(budget: Budget, node: NodeProto, operands: dict[str, Array], results: Sequence[Value]) -> None:
    """Call this before `evaluated`. A result whose size depends on data is charged for the largest that it can be."""
    largest = max((operand.size for operand in operands.values()), default=1)
    rank = max([1, *(operand.ndim for operand in operands.values())])
    sizes = [largest * rank if value.shape is None else prod(value.shape) for value in results]
    kept = sum(size * _element_bytes(value) for size, value in zip(sizes, results, strict=True))
    if any(word in node.op_type for word in _REREADING):
        window = prod(extent for a in node.attribute if a.name == "kernel_shape" for extent in a.ints)
        reads = sum(sizes) * max(largest, window)
        budget.spend(kept, reads * _WORKING_BYTES, reads)
    else:
        budget.spend(kept, largest * _WORKING_BYTES, sum(sizes) + largest)


def evaluated(node: NodeProto, opset: int, operands: dict[str, Array]) -> list[Value]:
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(node, opsets={node.domain: opset}).run(None, operands)
    return [Value.of(np.asarray(result)) for result in results]


def _element_bytes(value: Value) -> int:
    return helper.tensor_dtype_to_np_dtype(value.element_type).itemsize if value.element_type else _WORKING_BYTES
