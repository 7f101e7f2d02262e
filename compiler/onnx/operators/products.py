"""Matrix products, and their general form."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import reduce

import numpy as np

from compiler.ir.expr import Index
from compiler.onnx.layouts import linear
from compiler.onnx.node import Node, translates
from compiler.onnx.operators.views import transposed
from compiler.onnx.terms import Kind, Tensor, Term, cast, define, fold, formula

Labels = Sequence[Hashable]


def _contracted(
    operands: Sequence[tuple[Tensor, Labels]],
    result: Labels,
    finish: Callable[[Term, list[Index]], Term] = lambda total, _: total,
) -> Tensor:
    extents: dict[Hashable, int] = {}
    for tensor, labels in operands:
        for label, extent in zip(labels, tensor.shape, strict=True):
            extents[label] = np.broadcast_shapes(extents.get(label, 1), extent)[0]
    summed, operands = [label for label in extents if label not in result], [(linear(x), ls) for x, ls in operands]

    def element(i: list[Index]) -> Term:
        def term(k: list[Index]) -> Term:
            at = dict(zip([*result, *summed], i + k, strict=True))
            factors = (tensor.at([at[label] for label in labels]) for tensor, labels in operands)
            return reduce(lambda a, b: formula("{0} * {1}", a, b), factors)

        return finish(fold("sum", [extents[label] for label in summed], term), i)

    return define(Kind.product, operands[0][0].dtype, [extents[label] for label in result], element)


def _swapped(x: Tensor) -> Tensor:
    return transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


@translates("MatMul")
def _matrix_product(node: Node) -> Tensor:
    a, b = node[0], node[1]
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    operands = [(a, [*range(2 - a.rank, 0), *rows, "term"]), (b, [*range(2 - b.rank, 0), "term", *columns])]
    return _contracted(operands, [*range(2 - max(a.rank, b.rank), 0), *rows, *columns])


@translates("Gemm")
def _general_product(node: Node) -> Tensor:
    a, b = (_swapped(node[n]) if node.attributes[f"trans{side}"] else node[n] for n, side in enumerate("AB"))
    alpha, beta, addend = node.attributes["alpha"], node.attributes["beta"], node.optional(2)
    if a.shape[-1] != b.shape[0]:
        raise ValueError(f"rows of {a.shape[-1]} cannot multiply columns of {b.shape[0]}")

    def scaled(term: Term, factor: float) -> Term:
        return term if factor == 1 else formula("{0} * {1}", factor, term)

    def finish(total: Term, i: list[Index]) -> Term:
        total = scaled(total, alpha)
        total = formula("{0} + {1}", total, scaled(addend.at(i), beta)) if addend and beta else total
        return total if a.dtype.is_float else cast(total, a.dtype)

    rows = range(a.rank - 1)
    return _contracted([(a, [*rows, "k"]), (b, "kj")], [*rows, "j"], finish)


@translates("Einsum")
def _einsum(node: Node) -> Tensor:
    left, arrow, right = node.attributes["equation"].replace(" ", "").partition("->")

    def labels(text: str, rank: int) -> list[Hashable]:
        before, dots, after = text.partition("...")
        return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]

    if not arrow:
        once = (letter for letter, count in Counter(left).items() if letter.isalpha() and count == 1)
        right = "..." * ("..." in left) + "".join(sorted(once))
    operands = [(node[n], labels(text, node[n].rank)) for n, text in enumerate(left.split(","))]
    return _contracted(operands, labels(right, len(node.shape)))
