"""Matrix products, and their general form."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from functools import reduce
from operator import mul

from compiler.graph.layouts import product_operand
from compiler.graph.operators.extents import agreed, broadcast, require_fit
from compiler.graph.operators.views import same_view_of
from compiler.graph.tensors import Kind, Tensor, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Const, Index, Read, Select
from compiler.ir.reducers import SUM
from compiler.scalars import Scalar, reduction

Labels = Sequence[Hashable]  # one for each axis, as in an einsum


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """As `np.matmul`: leading axes broadcast, and either operand may be a vector. The default type is that of `a`."""
    agreed(a.shape[-1], b.shape[-min(b.rank, 2)], "the axes that it sums over")
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    operands = [(a, [*range(2 - a.rank, 0), *rows, "term"]), (b, [*range(2 - b.rank, 0), "term", *columns])]
    return _contracted(operands, [*range(2 - max(a.rank, b.rank), 0), *rows, *columns], dtype=dtype)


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
    dtype: DType | None = None,
) -> Tensor:
    """Multiplies the operands, and sums over each label that the result lacks."""
    extents: dict[Hashable, int] = {}
    for tensor, labels in operands:
        for label, extent in zip(labels, tensor.shape, strict=True):
            [extents[label]] = broadcast([extents.get(label, 1)], [extent])
    summed = [label for label in extents if label not in result]
    shared = set(result).intersection(*(labels for _, labels in operands))
    operands, factors = zip(*(_operand(tensor, labels, shared) for tensor, labels in operands), strict=True)

    def element(i: list[Index]) -> Scalar:
        def term(k: list[Index]) -> Scalar:
            at = dict(zip([*result, *summed], i + k, strict=True))
            value: Scalar = reduce(mul, (tensor.at([at[label] for label in labels]) for tensor, labels in operands))
            return value

        total = reduction(SUM, [extents[label] for label in summed], term)
        for factor in filter(None, factors):
            total *= factor
        return finish(total, i)

    return define(dtype or operands[0][0].dtype, [extents[label] for label in result], element)


def _operand(x: Tensor, labels: Labels, shared: Container[Hashable]) -> tuple[tuple[Tensor, Labels], Scalar | None]:
    """The tensor to read, and perhaps a number that has been taken out of it.

    Scaling a joined tensor, such as a decoder's cache, would copy it whole, so the product is scaled instead.
    """
    made, factor = x.sources[x.view.tensor] if isinstance(x.view, Read) else x, None
    match made.body:
        case Binary("*", Read() as read, Const() as number) if made.dtype.is_float and len(made.sources) == 1:
            source = made.sources[read.tensor]
            if isinstance(source.body, Select) and source.kind is Kind.pointwise and len(source.sources) > 1:
                plain, factor = define(made.dtype, made.shape, lambda _: Scalar(read, made.sources)), Scalar(number)
                x = plain if made is x else same_view_of(plain, x)
    return (product_operand(x, [axis for axis, label in enumerate(labels) if label in shared]), labels), factor
