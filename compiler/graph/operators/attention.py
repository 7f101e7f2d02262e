"""Attention and rotary embeddings, over tensors of shape (batch, heads, tokens, channels)."""

from collections.abc import Callable

from compiler.graph.operators.normalisations import softmax
from compiler.graph.operators.products import matmul
from compiler.graph.operators.views import quotient, remainder, reshape, transpose
from compiler.graph.tensors import Position, Tensor, define
from compiler.ir.expr import Index
from compiler.scalars import Scalar, where


def in_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, tokens, heads × channels)."""
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def from_heads(x: Tensor) -> Tensor:
    return reshape(transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def attention(q: Tensor, k: Tensor, v: Tensor, score: Callable[[Scalar, list[Index]], Scalar]) -> Tensor:
    """`score` scales and masks a product, given its batch, head, query and key. Neighbouring heads may share keys."""
    sharing = q.shape[1] // k.shape[1]

    def shared(x: Tensor) -> Tensor:
        return define(x.dtype, (*q.shape[:2], *x.shape[2:]), lambda i: x.at([i[0], quotient(i[1], sharing), *i[2:]]))

    products = matmul(q, transpose(shared(k), (0, 1, 3, 2)))
    return matmul(softmax(define(q.dtype, products.shape, lambda i: score(products.at(i), i)), [3]), shared(v))


def rotated(
    x: Tensor, cos: Tensor, sin: Tensor, position: Callable[[Index, Index], Position], width: int, is_interleaved: bool
) -> Tensor:
    """Turns the first `width` channels in pairs. `position` gives the tables' row for a batch and a token."""
    half = width // 2

    def element(i: list[Index]) -> Scalar:
        row, channel = position(i[0], i[2]), i[3]

        def turned(pair: Index, partner: Index, sign: int) -> Scalar:
            other = x.at([*i[:3], partner]) * sin.at([row, pair])
            return x.at(i) * cos.at([row, pair]) + (other if sign > 0 else -other)

        if is_interleaved:
            pair, is_first = quotient(channel, 2), Scalar(remainder(channel, 2)).equals(0)
            value = where(is_first, turned(pair, pair * 2 + 1, -1), turned(pair, pair * 2, 1))
        else:
            first, second = turned(channel, channel + half, -1), turned(channel - half, channel - half, 1)
            value = where(Scalar(channel) < half, first, second)
        return where(Scalar(channel) < width, value, x.at(i))

    return define(x.dtype, x.shape, element)
