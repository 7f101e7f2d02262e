"""The fewest packets in which HVX can issue an operator's work.

A packet has one vector load, one vector store and two multiply resources: see "VLIW packing rules" in Qualcomm's HVX
Programmer's Reference Manual. All other work is taken as free, so a kernel that has much of it cannot come near.
"""

from math import ceil, prod

from compiler.frontend.work import bytes_read
from compiler.ir.expr import Binary, Reduce, walk
from compiler.ir.program import Compute, Program
from compiler.ir.reducers import SUM

_VECTOR_BYTES = 128
_PRODUCTS_A_PACKET = 2 * _VECTOR_BYTES  # a `vrmpy` of bytes on each multiply resource


def issue_limit(program: Program) -> tuple[int, str]:
    """The packets, and what fills them."""
    outputs = (program.tensors[name] for name in program.outputs)
    packets = {
        "loads": sum(ceil(size / _VECTOR_BYTES) for size in bytes_read(program).values()),
        "stores": sum(ceil(tensor.size * tensor.dtype.bytes / _VECTOR_BYTES) for tensor in outputs),
        "multiplies": ceil(_summed_products(program) / _PRODUCTS_A_PACKET),
    }
    busiest = max(packets, key=packets.__getitem__)
    return packets[busiest], busiest


def _summed_products(program: Program) -> int:
    return sum(
        stage.tensor.size * prod(axis.extent for axis in node.axes)
        for stage in program.stages
        if isinstance(stage, Compute)
        for node in walk(stage.body)
        if isinstance(node, Reduce) and node.reducer == SUM and isinstance(node.body, Binary) and node.body.op == "*"
    )
