"""Images, signals, physics and statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import ndimage, signal, sparse
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from benchmarks.case import Array
from benchmarks.formulas.formula import Formula, below, segment_starts, uniform


def shifted(x: Tensor, dy: int, dx: int) -> Tensor:
    """The interior of an image, moved by up to one pixel each way."""
    return x[1 + dy : x.shape[0] - 1 + dy, 1 + dx : x.shape[1] - 1 + dx]


def _harris(x: Tensor) -> Tensor:
    def sobel(at: Callable[[int, int], Tensor]) -> Tensor:
        return at(-1, 1) + 2 * at(0, 1) + at(1, 1) - at(-1, -1) - 2 * at(0, -1) - at(1, -1)

    gx, gy = sobel(partial(shifted, x)), sobel(lambda a, b: shifted(x, b, a))
    xx, yy, xy = (
        sum((shifted(product, a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)), x.new_zeros(()))
        for product in (gx * gx, gy * gy, gx * gy)
    )
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def _unsharp(x: Tensor, taps: Tensor) -> Tensor:
    padded, (height, width) = functional.pad(x, (3, 3, 3, 3)), x.shape
    across = sum((taps[s] * padded[:, s : s + width] for s in range(7)), x.new_zeros(()))
    return 2 * x - sum((taps[r] * across[r : r + height] for r in range(7)), x.new_zeros(()))


def _unsharp_scipy(x: Array, taps: Array) -> Array:
    across = ndimage.correlate1d(x, taps, 1, mode="constant")
    result: Array = 2 * x - ndimage.correlate1d(across, taps, 0, mode="constant")
    return result


def _heat(u: Tensor) -> Tensor:
    inner = slice(1, -1)
    around = u[2:, inner, inner] + u[:-2, inner, inner] + u[inner, 2:, inner] + u[inner, :-2, inner]
    return 0.4 * u[inner, inner, inner] + 0.1 * (around + u[inner, inner, 2:] + u[inner, inner, :-2])


def _forces(position: Tensor, mass: Tensor) -> Tensor:
    gap = position[:, None, :] - position[:, :, None]
    return (gap * (mass * torch.rsqrt((gap * gap).sum(0) + 0.01) ** 3)).sum(2)


def _iir(x: Tensor, forward: Tensor, back: Tensor) -> Tensor:
    fed = functional.conv1d(functional.pad(x, (2, 0))[:, None], forward.flip(0)[None, None])[:, 0]
    steps: list[Any] = [0.0, 0.0]
    for column in fed.T:
        steps.append(column - back[0] * steps[-1] - back[1] * steps[-2])
    return torch.stack(steps[2:], 1)


def _csr(values: Tensor, columns: Tensor, starts: Tensor, x: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, len(x)))


def _sparse_scipy(values: Array, columns: Array, starts: Array, x: Array) -> Callable[[], Array]:
    return partial(sparse.csr_array((values, columns, starts), (len(starts) - 1, len(x))).dot, x)


def _histogram(x: Tensor) -> Tensor:
    return torch.histc(x, 256, -8, 8)


SCIENCE = {
    "harris": Formula(
        "Harris corners, 1,536 × 2,048",
        """
        def harris(X: f32[H, W]):
            gx[y:H - 2, x:W - 2] = (
                X[y, x + 2] + 2 * X[y + 1, x + 2] + X[y + 2, x + 2] - X[y, x] - 2 * X[y + 1, x] - X[y + 2, x]
            )
            gy[y:H - 2, x:W - 2] = (
                X[y + 2, x] + 2 * X[y + 2, x + 1] + X[y + 2, x + 2] - X[y, x] - 2 * X[y, x + 1] - X[y, x + 2]
            )
            xx[y:H - 4, x:W - 4] = sum[r:3, s:3](gx[y + r, x + s] ** 2)
            yy[y:H - 4, x:W - 4] = sum[r:3, s:3](gy[y + r, x + s] ** 2)
            xy[y:H - 4, x:W - 4] = sum[r:3, s:3](gx[y + r, x + s] * gy[y + r, x + s])
            R[y:H - 4, x:W - 4] = xx[y, x] * yy[y, x] - xy[y, x] ** 2 - 0.04 * (xx[y, x] + yy[y, x]) ** 2
            return R
        """,
        {"H": 1536, "W": 2048},
        _harris,
    ),
    "unsharp": Formula(
        "Unsharp mask, 1,536 × 2,048, 7 taps",
        """
        def unsharp(X: f32[H, W], taps: const[f32[7]]):
            across[y:H, x:W] = sum[s:7](taps[s] * pad(X[y, x + s - 3], 0))
            Y[y:H, x:W] = 2 * X[y, x] - sum[r:7](taps[r] * pad(across[y + r - 3, x], 0))
            return Y
        """,
        {"H": 1536, "W": 2048},
        _unsharp,
        scipy={"correlate1d": lambda *inputs: partial(_unsharp_scipy, *inputs)},
    ),
    "heat": Formula(
        "Heat equation, one step on 128³",
        """
        def heat(U: f32[N + 2, N + 2, N + 2]):
            V[z:N, y:N, x:N] = 0.4 * U[z + 1, y + 1, x + 1] + 0.1 * (
                U[z, y + 1, x + 1] + U[z + 2, y + 1, x + 1] + U[z + 1, y, x + 1] + U[z + 1, y + 2, x + 1]
                + U[z + 1, y + 1, x] + U[z + 1, y + 1, x + 2]
            )
            return V
        """,
        {"N": 128},
        _heat,
    ),
    "forces": Formula(
        "All-pairs forces, 2,048 bodies",
        """
        def forces(P: f32[3, N], mass: f32[N]):
            squared[i:N, j:N] = sum[c:3]((P[c, j] - P[c, i]) ** 2) + 0.01
            F[c:3, i:N] = sum[j:N]((P[c, j] - P[c, i]) * mass[j] * rsqrt(squared[i, j]) ** 3)
            return F
        """,
        {"N": 2048},
        _forces,
    ),
    "f64-functions": Formula(
        "`exp`, `log` and `sin` in `f64`, 262,144",
        """
        def damped(X: f64[N], R: f64[N]):
            Y[i:N] = exp(-R[i]) * sin(X[i]) + log(R[i] + 1)
            return Y
        """,
        {"N": 1 << 18},
        lambda x, r: torch.exp(-r) * torch.sin(x) + torch.log(r + 1),
        {"R": uniform(0, 5)},
    ),
    "fir": Formula(
        "FIR filter, 64 taps on 1,000,000 samples",
        """
        def fir(X: f32[T + R - 1], taps: const[f32[R]]):
            Y[t:T] = sum[r:R](X[t + r] * taps[r])
            return Y
        """,
        {"T": 1_000_000, "R": 64},
        lambda x, taps: functional.conv1d(x[None, None], taps[None, None])[0, 0],
        scipy={
            "correlate": lambda x, taps: partial(np.correlate, x, taps),
            "oaconvolve": lambda x, taps: partial(signal.oaconvolve, x, taps[::-1], "valid"),
        },
    ),
    "iir": Formula(
        "IIR filter, order 2, 16 × 48,000",
        "iir_filter",
        {"C": 16, "T": 48000, "R": 2},
        _iir,
        {"back": lambda *_: np.array([-1.6, 0.8])},
        scipy={
            "lfilter": lambda x, b, a: partial(signal.lfilter, b, np.insert(a, 0, 1), x),
            "sosfilt": lambda x, b, a: partial(signal.sosfilt, np.concatenate((b, np.insert(a, 0, 1)))[None], x),
        },
        compiles=False,
    ),
    "histogram": Formula(
        "Histogram, 4,000,000 into 256 bins",
        "histogram",
        {"N": 4_000_000, "B": 256, "low": -8.0, "high": 8.0},
        _histogram,
        scipy={"NumPy's": lambda x: lambda: np.histogram(x, 256, (-8, 8))[0]},
        tolerance=1e-3,
    ),
    "sparse": Formula(
        "Sparse product, 1,000,000 entries, one row of 100,000",
        "sparse_matvec",
        {"M": 50_000, "N": 50_000, "NNZ": 1_000_000},
        lambda *inputs: _csr(*inputs) @ inputs[-1],
        {"columns": below(50_000), "starts": segment_starts(1_000_000, 100_000)},
        {"matrix made once": lambda *inputs: partial(torch.mv, _csr(*inputs), inputs[-1])},
        {"csr_array": _sparse_scipy},
        compiles=False,
    ),
    "nearest": Formula(
        "Distance to the nearest of 256 centres, 8,192 × 32",
        """
        def nearest(X: f32[N, D], C: f32[K, D]):
            least[n:N] = sqrt(min[k:K](sum[d:D]((X[n, d] - C[k, d]) ** 2)))
            return least
        """,
        {"N": 8192, "K": 256, "D": 32},
        lambda x, c: torch.cdist(x, c).amin(1),
        scipy={"cdist": lambda x, c: lambda: cdist(x, c).min(1)},
    ),
}
