"""Between floats and the narrow codes that stand for them: a value is `(code - zero) * scale`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.graph.layouts import inherited_order
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.extents import agreed, rounded_up
from compiler.graph.operators.reductions import LARGEST, SMALLEST, reduce
from compiler.graph.operators.views import quotient, remainder, replaced, reshape, same_view_of, transpose
from compiler.graph.tensors import Kind, Tensor, constant, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Read
from compiler.scalars import Scalar, bitwise_and, maximum, minimum, round_to_even, shift_left, where

IN_A_WORD = 8  # codes of four bits
_TOP_CODE = 1 << 28


@dataclass(frozen=True)
class Grid:
    """The scale and zero point of each element. Each is one number, one for each position along `axis`, or a tensor
    of the elements' own rank with one for each `block` of positions along it."""

    scale: Tensor
    zero: Tensor
    axis: int = 0
    block: int = 0

    def at(self, i: Sequence[Index]) -> tuple[Scalar, Scalar]:
        def element(x: Tensor) -> Scalar:
            if x.size == 1:  # it is read from memory, so that layers which differ only in their grids share a kernel
                return (x if x.number in (None, 0, 1) else _in_memory(x)).at([Index()] * x.rank)
            return x.at(replaced(i, self.axis, quotient(i[self.axis], self.block)) if self.block else [i[self.axis]])

        return element(self.scale), element(self.zero)

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.zero.size == 1

    def is_same_as(self, other: "Grid") -> bool:
        numbers = self.scale.number, self.zero.number
        return bool(numbers[0]) and None not in numbers and numbers == (other.scale.number, other.zero.number)

    def require_fit(self, shape: Sequence[int]) -> None:
        for x in (x for x in (self.scale, self.zero) if x.size != 1):
            count = rounded_up(shape[self.axis], self.block or 1)
            wanted = (*shape[: self.axis], count, *shape[self.axis + 1 :]) if self.block else (count,)
            for pair in zip(x.shape, wanted, strict=True):
                agreed(*pair, "the axes of its scales and of what they scale")


@dataclass(frozen=True)
class Quantised:
    codes: Tensor
    grid: Grid
    is_packed: bool = False  # the codes are constants of four bits, and neighbours along the axis share a word

    def transposed(self, axes: Sequence[int]) -> "Quantised":
        grid = self.grid
        scale, zero = (transpose(x, axes) if grid.block and x.size != 1 else x for x in (grid.scale, grid.zero))
        return replace(
            self, codes=transpose(self.codes, axes), grid=Grid(scale, zero, axes.index(grid.axis), grid.block)
        )


def quantise(x: Tensor, grid: Grid, dtype: DType, limits: tuple[int, int] | None = None) -> Tensor:
    grid.require_fit(x.shape)
    low, high = limits or dtype.limits
    # A computed value has been rounded already, so the one more rounding of a reciprocal does it no harm.
    multiplies = x.kind not in (Kind.given, Kind.view) and bool(grid.scale.number)
    if (known := quantised_form(x)) and known.codes.dtype is dtype and not limits and known.grid.is_same_as(grid):
        return known.codes
    applied = replace(grid, scale=constant(1 / (grid.scale.number or 1), DType.f32)) if multiplies else grid

    def element(i: list[Index]) -> Scalar:
        scale, zero = applied.at(i)
        steps = x.at(i) * scale if multiplies else x.at(i) / scale
        code = round_to_even(steps) if grid.zero.number == 0 else round_to_even(steps) + zero
        if (low, high) == dtype.limits:
            return code.cast(dtype)  # which saturates
        return minimum(maximum(code, low), high)

    return define(dtype, x.shape, element, inherited_order([x], x.shape))


def dynamic_grid(x: Tensor) -> Grid:
    """The grid of `u8` codes that just covers 0 and every element."""
    low, high = (
        reduce(reduce(x, extreme, range(x.rank)[-1:]), extreme, range(x.rank), False) for extreme in (SMALLEST, LARGEST)
    )

    def step(low: Scalar, high: Scalar) -> Scalar:
        span = maximum(high, 0) - minimum(low, 0)
        return where(span > 0, span / 255, 1)

    scale = pointwise(step, low, high)
    return Grid(
        scale, pointwise(lambda low, scale: round_to_even(-minimum(low, 0) / scale), low, scale, dtype=DType.u8)
    )


def dequantise(codes: Tensor, grid: Grid, bits: int = 8) -> Tensor:
    """Constant codes of four `bits` or fewer are stored eight to a word."""
    grid.require_fit(codes.shape)
    is_packed = bits <= 4 and codes.data is not None and codes.rank > 1
    if codes.dtype.bytes == 1 and codes.rank > 1:
        codes, zero = signed(codes, grid.zero, bits) if codes.is_weight else unsigned(codes, grid.zero)
        grid = replace(grid, zero=zero)
    code: Callable[[list[Index]], Scalar] = _from_words(codes, grid.axis) if is_packed else codes.at

    def element(i: list[Index]) -> Scalar:
        scale, zero = grid.at(i)
        if is_packed:
            top = code(i).cast(DType.f32)
            steps = top if grid.zero.number == 0 else top - zero.cast(DType.f32) * _TOP_CODE
            return steps * (scale.cast(DType.f32) * (1 / _TOP_CODE))
        return (code(i) if grid.zero.number == 0 else code(i) - zero).cast(DType.f32) * scale

    values = define(DType.f32, codes.shape, element, inherited_order([codes], codes.shape))
    values.quantised = Quantised(codes, grid, is_packed) if codes.dtype.bytes == 1 and values.size else None
    return values


def quantised_form(x: Tensor) -> Quantised | None:
    """What a tensor was dequantised from. One scale for all elements also survives a reshape, a slice or the like."""
    if x.quantised or not isinstance(read := x.view, Read):
        return x.quantised  # type: ignore[no-any-return]
    whole: Quantised | None = x.sources[read.tensor].quantised
    return replace(whole, codes=same_view_of(whole.codes, x)) if whole and whole.grid.is_uniform else None


def on_codes(choose: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies an operator that picks the greatest of some elements. Codes keep their order, so it may pick those."""
    known = quantised_form(x)
    if known and known.grid.is_uniform and (known.grid.scale.number or 0) > 0:
        return dequantise(choose(known.codes), known.grid)
    return choose(x)


def _in_memory(number: Tensor) -> Tensor:
    kept = constant(number.data, number.dtype)
    kept.is_stored = True
    return kept


def unsigned(codes: Tensor, zero: Tensor) -> tuple[Tensor, Tensor]:
    """The same values with `u8` codes. The processors' 8-bit dot products want those for one operand."""
    if codes.dtype is not DType.i8:
        return codes, _shifted(zero, 0)
    return _shifted(codes, 128, DType.u8), _shifted(zero, 128)


def signed(codes: Tensor, zero: Tensor, bits: int = 8) -> tuple[Tensor, Tensor]:
    """The same values with `i8` codes, which the dot products want for the other operand."""
    if codes.dtype is not DType.u8:
        return codes, _shifted(zero, 0)
    return _shifted(codes, -(1 << bits - 1), DType.i8), _shifted(zero, -(1 << bits - 1))


def _shifted(x: Tensor, offset: int, dtype: DType | None = None) -> Tensor:
    """Without `dtype` it is a zero point. Those that are all alike become one number."""
    if x.data is None:
        return pointwise(lambda code: code + offset, x, dtype=dtype or DType.i16) if offset else x
    data = x.data.astype(np.float32 if x.dtype.is_float else np.int16) + offset
    if dtype is None and data.size and not np.ptp(data):
        data = np.asarray(data.flat[0])
    return constant(data, dtype or (x.dtype if x.dtype.is_float or not offset else DType.i16))


def _from_words(codes: Tensor, axis: int) -> Callable[[list[Index]], Scalar]:
    """Each code is read into the top of a 32-bit word, which takes fewer instructions than any other place."""
    assert codes.data is not None
    data = np.moveaxis(codes.data, axis, -1)
    data = np.pad(data, [(0, 0)] * (codes.rank - 1) + [(0, -data.shape[-1] % IN_A_WORD)])
    pairs = np.ascontiguousarray(data[..., ::2] & 15 | data[..., 1::2] << 4)
    words = constant(np.moveaxis(pairs.view("<i4"), -1, axis), DType.i32)

    def code(i: list[Index]) -> Scalar:
        word, place = words.at(replaced(i, axis, quotient(i[axis], IN_A_WORD))), remainder(i[axis], IN_A_WORD)
        return bitwise_and(shift_left(word, Scalar(place * -4 + 28).cast(DType.i32)), -_TOP_CODE)

    return code


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A number, or one for each position along an axis, shaped so that it broadcasts."""
    return reshape(x, () if x.size == 1 else (x.size, *[1] * (rank - 1 - axis)))
