"""The translators of RNN, GRU and LSTM. The input's product is made for all steps at once, and the rest is a scan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import add, mul

from compiler.graph import Tensor
from compiler.graph.operators import activations
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.products import gemm
from compiler.graph.operators.routines import at_step, scan
from compiler.graph.operators.views import concatenate, moved_axis, reshape, split, strided_slice, transpose
from compiler.graph.tensors import define, filled
from compiler.ir.dtypes import DType
from compiler.onnx.node import Node, Unsupported
from compiler.onnx.operators import translates
from compiler.scalars import Scalar, maximum, minimum, sigmoid, tanh, where

Activation = Callable[[Scalar], Scalar]

# With the defaults of the parameters that each takes from the node's lists of alphas and betas.
ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "elu": (activations.elu, (1,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "relu": (activations.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1, 1)),
    "sigmoid": (sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (tanh, ()),
    "thresholdedrelu": (activations.thresholded_relu, (1,)),
}
_USUAL = {"RNN": [b"tanh"], "GRU": [b"sigmoid", b"tanh"], "LSTM": [b"sigmoid", b"tanh", b"tanh"]}


@translates("RNN", "GRU", "LSTM")
def _recurrent(node: Node) -> list[Tensor]:
    directions = node.choice("direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    batch_axis, functions = 1 - node.attributes.get("layout", 0), _activations(node, len(directions))
    x, lengths, size = moved_axis(node[0], batch_axis, 1), node.optional(4), node[2].shape[-1]
    (steps, batch, _), histories = x.shape, list[list[Tensor]]()
    is_live = [define(DType.bool, (steps, batch, 1), lambda i: lengths.at(i[1:2]) > Scalar(i[0]))] if lengths else []
    for direction, is_reversed in enumerate(directions):
        cell = _Cell(node, direction, size, [next(functions) for _ in _USUAL[node.op]])
        given = [node.optional(position) for position in (5, 6)[: 1 + (node.op == "LSTM")]]
        initial = [
            at_step(moved_axis(s, batch_axis, 1), direction) if s else filled((batch, size), 0, x.dtype) for s in given
        ]
        histories.append(scan(cell.step, initial, [cell.projected(x), *is_live], is_reversed))

    def joined(parts: list[Tensor], axis: int) -> Tensor:
        """Along a new axis for the directions."""
        return concatenate([reshape(t, (*t.shape[:axis], 1, *t.shape[axis:])) for t in parts], axis)

    hidden = [
        pointwise(lambda h, live: where(live, h, 0), own[0], *is_live) if is_live else own[0] for own in histories
    ]
    ends = [0 if is_reversed else steps - 1 for is_reversed in directions]
    last = [joined([*map(at_step, parts, ends)], 0) for parts in zip(*histories, strict=True)]
    if lengths:  # as in ONNX Runtime, an empty sequence ends in zeros
        last = [pointwise(lambda s, n: where(n > 0, s, 0), state, reshape(lengths, (batch, 1))) for state in last]
    if batch_axis:
        return [joined(hidden, 1), *last]
    return [moved_axis(joined(hidden, 1), 2, 0), *(moved_axis(state, 1, 0) for state in last)]


def _activations(node: Node, directions: int) -> Iterator[Activation]:
    alphas, betas = (iter(node.attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for name in node.attributes.get("activations") or _USUAL[node.op] * directions:
        if (key := name.decode().lower()) not in ACTIVATIONS:
            raise Unsupported(f"the activation {key!a:.40}")
        function, defaults = ACTIVATIONS[key]
        own = [next(given, default) for given, default in zip((alphas, betas), defaults, strict=False)]
        yield lambda x, function=function, own=own: function(x, *own)  # type: ignore[misc]


@dataclass
class _Cell:
    node: Node
    direction: int
    size: int
    functions: list[Activation]

    def __post_init__(self) -> None:
        self.weights, self.recurrent = (transpose(self._own(self.node[n]), (1, 0)) for n in (1, 2))
        biases, gates = self.node.optional(3), self.weights.shape[1]
        self.biases = split(self._own(biases), 0, [gates] * 2) if biases else [None, None]

    def projected(self, x: Tensor) -> Tensor:
        return gemm(x, self.weights, self.biases[0])

    def step(self, states: list[Tensor], slices: list[Tensor]) -> list[Tensor]:
        """A sequence that has ended keeps its state."""
        new = {"RNN": self._plain, "GRU": self._gated, "LSTM": self._long}[self.node.op](slices[0], *states)  # type: ignore[operator]
        if len(slices) == 1:
            return list(new)
        return [
            pointwise(lambda a, b, live: where(live, a, b), *pair, slices[1]) for pair in zip(new, states, strict=True)
        ]

    def _plain(self, x: Tensor, h: Tensor) -> list[Tensor]:
        return [pointwise(lambda a, b: self._gate(0, a + b), self._of_state(h, 0, 1), x)]

    def _gated(self, x: Tensor, h: Tensor) -> list[Tensor]:
        is_linear_first = self.node.attributes["linear_before_reset"]
        own, given = self._gates(self._of_state(h, 0, 3 if is_linear_first else 2)), self._gates(x)
        update, reset = (pointwise(lambda a, b: self._gate(0, a + b), own[n], given[n]) for n in (0, 1))
        fresh = pointwise(mul, own[2], reset) if is_linear_first else self._of_state(pointwise(mul, reset, h), 2, 3)
        return [pointwise(lambda z, a, b, old: (1 - z) * self._gate(1, a + b) + z * old, update, fresh, given[2], h)]

    def _long(self, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        enter, leave, forget, fresh = self._gates(pointwise(add, self._of_state(h, 0, 4), x))
        holes = self.node.optional(7)

        def peeping(gate: Tensor, number: int, cell: Tensor) -> Tensor:
            if not holes:
                return gate
            return pointwise(lambda a, p, c: a + p * c, gate, self._gates(self._own(holes))[number], cell)

        def remembered(enter: Scalar, forget: Scalar, fresh: Scalar, old: Scalar) -> Scalar:
            kept = 1 - self._gate(0, enter) if self.node.attributes["input_forget"] else self._gate(0, forget)
            return kept * old + self._gate(0, enter) * self._gate(1, fresh)

        cell = pointwise(remembered, peeping(enter, 0, c), peeping(forget, 2, c), fresh, c)
        return [pointwise(lambda o, c: self._gate(0, o) * self.functions[2](c), peeping(leave, 1, cell), cell), cell]

    def _gate(self, function: int, x: Scalar) -> Scalar:
        limit = self.node.attributes.get("clip")
        return self.functions[function](x if limit is None else minimum(maximum(x, -limit), limit))

    def _of_state(self, h: Tensor, first: int, stop: int) -> Tensor:
        """What the state adds to these gates."""
        columns, bias = range(first * self.size, stop * self.size), self.biases[1]
        return gemm(h, strided_slice(self.recurrent, {1: columns}), bias and strided_slice(bias, {0: columns}))

    def _gates(self, x: Tensor) -> list[Tensor]:
        return split(x, x.rank - 1, [self.size] * (x.shape[-1] // self.size))

    def _own(self, x: Tensor) -> Tensor:
        return reshape(strided_slice(x, {0: range(self.direction, self.direction + 1)}), x.shape[1:])
