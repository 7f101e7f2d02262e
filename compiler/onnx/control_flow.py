"""The operators that hold a graph of their own."""

from collections.abc import Callable, Mapping
from typing import Any

from onnx import GraphProto

from compiler.graph import Tensor
from compiler.graph.operators.closed_forms import elements
from compiler.graph.operators.routines import at_step, scan
from compiler.graph.operators.views import flip, moved_axis
from compiler.ir.sizes import sizes_in
from compiler.onnx.node import Unsupported, normalised
from compiler.onnx.values import Value

Translate = Callable[[GraphProto, dict[str, Value]], list[Value]]  # given the values of the graph's own inputs


def chosen_branch(attributes: Mapping[str, Any], operands: list[Value], translate: Translate) -> list[Value]:
    [condition] = operands
    if condition.is_of_sizes:
        names = ", ".join(size.name for test in elements(condition.tensor()) or () for size in sizes_in(test))
        raise Unsupported(f"its condition holds for only a part of the range of {names or 'the sizes'}")
    if condition.data is None:
        raise Unsupported("its condition depends on data, and not only on shapes and constants")
    return translate(attributes["then_branch" if condition.data.item() else "else_branch"], {})


def scanned(attributes: Mapping[str, Any], operands: list[Value], translate: Translate) -> list[Value]:
    body, count, types = attributes["body"], len(operands) - attributes["num_scan_inputs"], list[int]()

    def placed(x: Tensor, side: str, number: int) -> tuple[int, bool]:
        axes, directions = (attributes.get(f"scan_{side}_{key}") for key in ("axes", "directions"))
        return normalised([axes[number] if axes else 0], x.rank)[0], bool(directions and directions[number])

    def step(states: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
        stand_ins = zip(body.input, [*states, *slices], operands, strict=True)
        results = translate(body, {formal.name: Value.of(t, given.element_type) for formal, t, given in stand_ins})
        if any(value.content is None for value in results):
            raise Unsupported("its body has a node that is not supported")
        types.extend(value.element_type for value in results)
        return [value.tensor() for value in results]

    sequences = []
    for number, x in enumerate(value.tensor() for value in operands[count:]):
        axis, is_flipped = placed(x, "input", number)
        sequences.append(moved_axis(flip(x, axis) if is_flipped else x, axis, 0))
    histories = scan(step, [value.tensor() for value in operands[:count]], sequences)
    made = [at_step(history, history.shape[0] - 1) for history in histories[:count]]
    for number, history in enumerate(histories[count:]):
        axis, is_flipped = placed(history, "output", number)
        made.append(moved_axis(flip(history, 0) if is_flipped else history, 0, axis))
    return [*map(Value.of, made, types)]


CONTROL_FLOW = {"If": chosen_branch, "Scan": scanned}
