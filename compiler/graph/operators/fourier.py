"""Fourier transforms, as products with a table of waves. The last axis has a real and perhaps an imaginary part."""

import numpy as np

from compiler.graph.limits import require_table
from compiler.graph.operators.extents import require_at_least
from compiler.graph.operators.products import einsum
from compiler.graph.operators.views import strided_slice
from compiler.graph.tensors import Tensor, constant, define, held_as
from compiler.ir.sizes import NeedsFixedSize, varies


def fourier_transform(x: Tensor, length: int, is_inverse: bool, is_one_sided: bool) -> Tensor:
    """Along the last axis but one, which is cut or padded to `length`. A one-sided inverse gives a real signal."""
    if varies(length, x.shape[-2]):
        raise NeedsFixedSize(f"it transforms an axis of {x.shape[-2]}")
    half, to_real = length // 2 + 1, is_inverse and is_one_sided
    given, made = min(x.shape[-2], half if to_real else length), half if is_one_sided and not is_inverse else length
    require_table(4 * given * made)
    steps = np.arange(given)[:, None]
    waves = np.exp((2j if is_inverse else -2j) * np.pi * (steps * np.arange(made) % length) / length)
    waves *= np.where(to_real & (2 * steps % length > 0), 2, 1) / (length if is_inverse else 1)
    waves = np.stack([waves, 1j * waves][: x.shape[-1]], 1)
    table = np.stack([waves.real, waves.imag][: 2 - to_real], -1).round(15)
    return einsum(
        "...np,npkq->...kq", [strided_slice(x, {x.rank - 2: range(given)}), constant(table, held_as(x.dtype))]
    )


def frames(x: Tensor, length: int, step: int) -> Tensor:
    """From (batch, samples, parts) to (batch, frames, length, parts)."""
    require_at_least(x.shape[1] - length, 0, f"a frame of {length} does not fit a signal of {x.shape[1]}")
    shape = x.shape[0], (x.shape[1] - length) // step + 1, length, x.shape[2]
    return define(x.dtype, shape, lambda i: x.at([i[0], i[1] * step + i[2], i[3]]))
