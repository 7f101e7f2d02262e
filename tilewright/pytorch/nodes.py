"""What kind of thing an FX node is, and how its tensor lies in memory."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

Order = tuple[int, ...]  # a tensor's axes in memory, outermost first


def example(node: Node) -> Any:
    """The fake tensor, symbolic number or tuple that PyTorch traced the node with."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = example(node)
    return [each for each in (value if isinstance(value, tuple | list) else [value]) if isinstance(each, torch.Tensor)]


def tensor_inputs(node: Node) -> list[Node]:
    return [each for each in node.all_input_nodes if tensors_of(each) or each.op == "get_attr"]


def is_part(node: Node) -> bool:
    """Whether it picks one result of an operator that has several."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    return (
        is_view(node.all_input_nodes[0])
        if is_part(node)
        else isinstance(node.target, OpOverload) and node.target.is_view
    )


def is_random(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and torch.Tag.nondeterministic_seeded in node.target.tags


def is_pure(node: Node) -> bool:
    """Whether it is one of PyTorch's own operators, and gives the same tensors whenever it is given the same."""
    if is_part(node):
        return is_pure(node.all_input_nodes[0])
    is_own = isinstance(node.target, OpOverload) and node.target.namespace in ("aten", "prims")
    return is_own and not is_random(node) and not node.is_impure() and bool(tensors_of(node))


def is_static(tensor: torch.Tensor) -> bool:
    return all(isinstance(extent, int) for extent in tensor.shape)


def is_empty(node: Node) -> bool:
    return all(any(isinstance(n, int) and not n for n in tensor.shape) for tensor in tensors_of(node))


def order_of(tensor: torch.Tensor) -> Order:
    """Axes that repeat one element, as those of an expanded tensor do, count as outermost."""
    sizes, strides = ([optimization_hint(n) for n in side] for side in (tensor.shape, tensor.stride()))
    if not all(strides):
        return tuple(range(tensor.dim()))
    return tuple(sorted(range(tensor.dim()), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def inverse(order: Sequence[int]) -> Order:
    return tuple(map(order.index, range(len(order))))


def in_order(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    """The tensor, or a copy if it is not dense in this order."""
    return tensor.permute(order).contiguous().permute(inverse(order))
