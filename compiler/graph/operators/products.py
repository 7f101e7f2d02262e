"""Matrix products, and their general form."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import mul

from compiler.graph.layouts import product_operand
from compiler.graph.operators.extents import agreed, broadcast, require_fit
from compiler.graph.tensors import Tensor, define
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.scalars import Scalar, reduction

Labels = Sequence[Hashable]  # one for each axis, as in an einsum


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As `np.matmul`: leading axes broadcast, and either operand may be a vector."""
    agreed(a.shape[-1], b.shape[-min(b.rank, 2)], "the axes that it sums over")
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    operands = [(a, [*range(2 - a.rank, 0), *rows, "term"]), (b, [*range(2 - b.rank, 0), "term", *columns])]
    return _contracted(operands, [*range(2 - max(a.rank, b.rank), 0), *rows, *columns])


def gemm(a: Tensor, b: Tensor, addend: Tensor | None = None, alpha: float = 1, beta: float = 1) -> Tensor:
    """`alpha * a @ b + beta * addend`, for a matrix `b`."""
    agreed(a.shape[-1], b.shape[0], "the axes that it sums over")
    if addend and beta:
        require_fit(addend.shape, (*a.shape[:-1], b.shape[1]))

    def scaled(value: Scalar, factor: float) -> Scalar:
        return value if factor == 1 else factor * value

    def finish(total: Scalar, i: list[Index]) -> Scalar:
        return scaled(total, alpha) + scaled(addend.at(i), beta) if addend and beta else scaled(total, alpha)

    rows = range(a.rank - 1)
    return _contracted([(a, [*rows, "k"]), (b, "kj")], [*rows, "j"], finish)


def einsum(equation: str, tensors: Sequence[Tensor]) -> Tensor:
    """As `np.einsum`, with `...` for axes that broadcast."""
    left, arrow, right = equation.replace(" ", "").partition("->")

    def labels(text: str, broadcast_axes: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        return [*before, *range(-broadcast_axes if dots else 0, 0), *after]

    if not arrow:
        once = (letter for letter, count in Counter(left).items() if letter.isalpha() and count == 1)
        right = "..." + "".join(sorted(once))
    terms = [(x, text, x.rank - len(text.replace("...", ""))) for x, text in zip(tensors, left.split(","), strict=True)]
    operands = [(x, labels(text, unnamed)) for x, text, unnamed in terms]
    return _contracted(operands, labels(right, max(unnamed for _, _, unnamed in terms)))


def _contracted(
    operands: Sequence[tuple[Tensor, Labels]],
    result: Labels,
    finish: Callable[[Scalar, list[Index]], Scalar] = lambda total, _: total,
) -> Tensor:
    """Multiplies the operands, and sums over each label that the result lacks."""
    extents: dict[Hashable, int] = {}
    for tensor, labels in operands:
        for label, extent in zip(labels, tensor.shape, strict=True):
            [extents[label]] = broadcast([extents.get(label, 1)], [extent])
    summed = [label for label in extents if label not in result]
    operands = [(product_operand(tensor), labels) for tensor, labels in operands]

    def element(i: list[Index]) -> Scalar:
        def term(k: list[Index]) -> Scalar:
            at = dict(zip([*result, *summed], i + k, strict=True))
            return reduce(mul, (tensor.at([at[label] for label in labels]) for tensor, labels in operands))

        return finish(reduction(SUM, [extents[label] for label in summed], term), i)

    return define(operands[0][0].dtype, [extents[label] for label in result], element)
