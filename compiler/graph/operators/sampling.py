"""Reading an image at positions that come from data, as `torch.nn.functional.grid_sample` does."""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul

from compiler.graph.operators.extents import agreed, require_at_least
from compiler.graph.operators.resize import Cubic
from compiler.graph.tensors import Tensor, define, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.ir.sizes import larger
from compiler.scalars import Scalar, floor, literal, maximum, minimum, reduction, round_to_even, where

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_CUBIC = Cubic(-0.75, excludes_outside=False)


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, aligns_corners: bool) -> Tensor:
    """`grid` ends in a coordinate from -1 to 1 for each spatial axis, the last axis first.

    `mode` is a key of `TAPS`. `padding` is "zeros", "border" or "reflection".
    """
    agreed(x.shape[0], grid.shape[0], "the batches of its image and its grid")
    agreed(x.rank - 2, grid.shape[-1], "the axes of its image and the coordinates of its grid")
    axes = [_taps(grid, x.rank - 3 - n, size, mode, padding, aligns_corners) for n, size in enumerate(x.shape[2:])]

    def element(i: list[Index]) -> Scalar:
        def term(r: list[Index]) -> Scalar:
            places, weights = (
                [pair[n].at([i[0], tap, *i[2:]]) for pair, tap in zip(axes, r, strict=True)] for n in (0, 1)
            )
            pixel = x.at([*i[:2], *places])
            pixel = where(reduce(and_, (place >= 0 for place in places)), pixel, 0) if padding == "zeros" else pixel
            return pixel if mode == "nearest" else pixel * reduce(mul, weights)

        return reduction(SUM, [TAPS[mode]] * len(axes), term)

    return define(x.dtype, (*x.shape[:2], *grid.shape[1:-1]), element)


def affine_grid(theta: Tensor, sizes: Sequence[int], aligns_corners: bool) -> Tensor:
    """The grid that samples an image under one affine map for each batch."""
    dtype, rank = held_as(theta.dtype), len(sizes)

    def coordinate(pixel: Index, size: int) -> Scalar:
        span = literal(larger(size - 1, 1) if aligns_corners else size, dtype)
        return (2 * Scalar(pixel).cast(dtype) + (0 if aligns_corners else 1)) / span - 1

    def element(i: list[Index]) -> Scalar:
        weights = [theta.at([i[0], i[-1], Index.of(n)]) for n in range(rank + 1)]
        return reduce(add, map(mul, map(coordinate, i[-2:0:-1], sizes[::-1]), weights), weights[-1])

    return define(theta.dtype, (theta.shape[0], *sizes, rank), element)


def _taps(grid: Tensor, axis: int, size: int, mode: str, padding: str, aligns_corners: bool) -> tuple[Tensor, Tensor]:
    """For each tap along one axis: its pixel, or -1 if that is outside, and its weight."""
    require_at_least(size, 1, "its image is empty")
    dtype, shape = held_as(grid.dtype), (grid.shape[0], TAPS[mode], *grid.shape[1:-1])
    last, start = literal(size - 1, dtype), 0 if aligns_corners else -0.5
    span = literal(larger(size - 1, 1) if aligns_corners else size, dtype)

    def inside(position: Scalar) -> Scalar:
        if padding == "reflection":
            distance = abs(position - start)
            position = span - abs(distance - floor(distance / (2 * span)) * (2 * span) - span) + start
        return position if padding == "zeros" else minimum(maximum(position, 0), last)

    def source(i: list[Index]) -> Scalar:
        share = grid.at([*i, Index.of(axis)]) + 1
        position = share / 2 * last if aligns_corners else (share * span - 1) / 2
        return position if mode == "cubic" else inside(position)  # a cubic's taps are moved inside one by one

    sources = define(dtype, grid.shape[:-1], source)

    def pixel(i: list[Index]) -> Scalar:
        position, tap = sources.at([i[0], *i[2:]]), Scalar(i[1]).cast(dtype)
        place = round_to_even(position) if mode == "nearest" else floor(position) + tap
        place = inside(place - 1) if mode == "cubic" else place
        return where((place >= 0) & (place <= last), place, -1) if padding == "zeros" else place

    def weight(i: list[Index]) -> Scalar:
        position, tap = sources.at([i[0], *i[2:]]), Scalar(i[1]).cast(dtype)
        distance = abs(position - floor(position) - (tap - (mode == "cubic") * 1))
        near, far = (_CUBIC.weight(distance, is_near) for is_near in (True, False))
        return where(distance <= 1, near, far) if mode == "cubic" else 1 - distance

    return define(DType.i32, shape, pixel), define(dtype, shape, weight)
