"""Formulas that no rule or constant was chosen for. If one ever is, move its formula to another file."""

from functools import partial

import numpy as np
import torch
from scipy import ndimage, signal, special
from torch import Tensor
from torch.nn import functional

from benchmarks.case import Array
from benchmarks.formulas.formula import Formula, below, normal, uniform


def _gru(x: Tensor, w: Tensor, u: Tensor) -> Tensor:
    return torch.gru(x, x.new_zeros(1, x.shape[1], u.shape[1]), [w, u], False, 1, 0.0, False, False, False)[0]


def _bilateral(x: Tensor) -> Tensor:
    height, width = (extent - 4 for extent in x.shape)
    centre, total, weights = x[2:-2, 2:-2], x.new_zeros(()), x.new_zeros(())
    for r, s in np.ndindex(5, 5):
        near = x[r : r + height, s : s + width]
        weight = torch.exp(-((r - 2) ** 2 + (s - 2) ** 2) / 8 - 12.5 * (near - centre) ** 2)
        total, weights = total + weight * near, weights + weight
    return total / weights


def _warp(x: Tensor, places: Tensor) -> Tensor:
    grid = places.flip(0).movedim(0, -1) * (2 / (len(x) - 1)) - 1
    return functional.grid_sample(x[None, None], grid[None], padding_mode="border", align_corners=True)[0, 0]


def _displaced(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    places: Array = (np.indices(shape[1:]) + rng.uniform(-3, 3, shape)).clip(0, shape[1] - 1)
    return places


def _black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    spread = 0.3 * years.sqrt()
    d = ((spot / strike).log() + 0.065 * years) / spread
    price: Tensor = spot * torch.special.ndtr(d) - strike * (-0.02 * years).exp() * torch.special.ndtr(d - spread)
    return price


def _black_scholes_scipy(spot: Array, strike: Array, years: Array) -> Array:
    spread = 0.3 * np.sqrt(years)
    d = (np.log(spot / strike) + 0.065 * years) / spread
    price: Array = spot * special.ndtr(d) - strike * np.exp(-0.02 * years) * special.ndtr(d - spread)
    return price


def _lennard_jones(position: Tensor, neighbours: Tensor) -> Tensor:
    sixth = (1 / (((position[neighbours] - position[:, None]) ** 2).sum(2) + 0.8)) ** 3
    return (4 * sixth * (sixth - 1)).sum(1)


def _autocorrelation(x: Tensor) -> Tensor:
    lagged: Tensor = torch.fft.irfft(torch.fft.rfft(x, x.shape[1] + 128).abs().square())[:, :128]
    return lagged


def _autocorrelation_scipy(x: Array) -> Array:
    lagged: Array = signal.fftconvolve(x, x[:, ::-1], axes=1)[:, x.shape[1] - 1 :][:, :128]
    return lagged


UNSEEN = {
    "swiglu": Formula(
        "SwiGLU gate, 128 × 576 → 1,536",
        """
        def swiglu(X: f32[M, K], G: const[f32[N, K]], U: const[f32[N, K]]):
            gate[i:M, j:N] = sum[k:K](X[i, k] * G[j, k])
            Y[i:M, j:N] = gate[i, j] * sigmoid(gate[i, j]) * sum[k:K](X[i, k] * U[j, k])
            return Y
        """,
        {"M": 128, "K": 576, "N": 1536},
        lambda x, g, u: functional.silu(functional.linear(x, g)) * functional.linear(x, u),
        {"G": normal(0.04), "U": normal(0.04)},
    ),
    "group-norm": Formula(
        "Group norm and SiLU, 320 × 64², 32 groups",
        """
        def group_norm(X: f32[G * C, P], gain: const[f32[G * C]], bias: const[f32[G * C]]):
            mean[g:G] = sum[c:C, p:P](X[g * C + c, p]) / (C * P)
            variance[g:G] = sum[c:C, p:P]((X[g * C + c, p] - mean[g]) ** 2) / (C * P)
            Z[c:G * C, p:P] = (X[c, p] - mean[c // C]) * rsqrt(variance[c // C] + 1e-5) * gain[c] + bias[c]
            Y[c:G * C, p:P] = Z[c, p] * sigmoid(Z[c, p])
            return Y
        """,
        {"G": 32, "C": 10, "P": 4096},
        lambda x, gain, bias: functional.silu(functional.group_norm(x[None], 32, gain, bias))[0],
    ),
    "gelu-gradient": Formula(
        "Gradient of bias and GELU, 512 × 3,072",
        "bias_gelu",
        {"M": 512, "N": 3072},
        lambda x, bias, dy: torch.ops.aten.gelu_backward(dy, x + bias),
        gradient="X",
    ),
    "gru": Formula(
        "GRU, 50 steps of 32 × 192",
        """
        def gru(X: f32[T, B, D], W: const[f32[3 * D, D]], U: const[f32[3 * D, D]]):
            fed[t:T, b:B, g:3 * D] = sum[k:D](X[t, b, k] * W[g, k])
            H: f32[T, B, D]
            for t in range(T):
                back[t, b:B, g:3 * D] = sum[k:D](pad(H[t - 1, b, k], 0) * U[g, k])
                reset[t, b:B, d:D] = sigmoid(fed[t, b, d] + back[t, b, d])
                keep[t, b:B, d:D] = sigmoid(fed[t, b, D + d] + back[t, b, D + d])
                new[t, b:B, d:D] = tanh(fed[t, b, 2 * D + d] + reset[t, b, d] * back[t, b, 2 * D + d])
                H[t, b:B, d:D] = new[t, b, d] + keep[t, b, d] * (pad(H[t - 1, b, d], 0) - new[t, b, d])
            return H
        """,
        {"T": 50, "B": 32, "D": 192},
        _gru,
        {"W": normal(0.05), "U": normal(0.05)},
        compiles=False,
    ),
    "bilateral": Formula(
        "Bilateral filter, 5 × 5 on 768 × 1,024",
        """
        def bilateral(X: f32[H + 4, W + 4]):
            weight[y:H, x:W, r:5, s:5] = exp(
                -((r - 2) ** 2 + (s - 2) ** 2) / 8 - 12.5 * (X[y + r, x + s] - X[y + 2, x + 2]) ** 2
            )
            Y[y:H, x:W] = sum[r:5, s:5](weight[y, x, r, s] * X[y + r, x + s]) / sum[r:5, s:5](weight[y, x, r, s])
            return Y
        """,
        {"H": 768, "W": 1024},
        _bilateral,
        {"X": uniform(0, 1)},
    ),
    "warp": Formula(
        "Bilinear warp, 1,024²",
        """
        def warp(X: f32[N, N], P: f32[2, N, N]):
            top[y:N, x:N] = i32(floor(P[0, y, x]))
            left[y:N, x:N] = i32(floor(P[1, y, x]))
            Y[y:N, x:N] = sum[r:2, s:2](
                X[top[y, x] + r, left[y, x] + s]
                * (1 - abs(top[y, x] + r - P[0, y, x])) * (1 - abs(left[y, x] + s - P[1, y, x]))
            )
            return Y
        """,
        {"N": 1024},
        _warp,
        {"P": _displaced},
        scipy={"map_coordinates": lambda x, places: partial(ndimage.map_coordinates, x, places, order=1)},
        tolerance=1e-3,  # `grid_sample` scales the places to ±1 and back
    ),
    "black-scholes": Formula(
        "Black–Scholes, 1,000,000 calls",
        """
        def black_scholes(S: f32[N], K: f32[N], T: f32[N]):
            spread[i:N] = 0.3 * sqrt(T[i])
            d[i:N] = (log(S[i] / K[i]) + 0.065 * T[i]) / spread[i]
            price[i:N] = 0.5 * (
                S[i] * (1 + erf(d[i] / sqrt(2))) - K[i] * exp(-0.02 * T[i]) * (1 + erf((d[i] - spread[i]) / sqrt(2)))
            )
            return price
        """,
        {"N": 1_000_000},
        _black_scholes,
        {"S": uniform(50, 150), "K": uniform(50, 150), "T": uniform(0.1, 3)},
        scipy={"ndtr": lambda *inputs: partial(_black_scholes_scipy, *inputs)},
    ),
    "density": Formula(
        "Kernel density, 8,192 samples at 1,024 points",
        """
        def density(X: f32[N], at: f32[M]):
            Y[m:M] = sum[n:N](exp(-0.5 * ((at[m] - X[n]) / h) ** 2)) / (N * h * 2.5066283)
            return Y
        """,
        {"N": 8192, "M": 1024, "h": 0.5},
        lambda x, at: torch.exp(-0.5 * ((at[:, None] - x) / 0.5) ** 2).mean(1) / (0.5 * 2.5066283),
    ),
    "lennard-jones": Formula(
        "Lennard-Jones energies, 32,768 atoms with 48 neighbours",
        """
        def energies(P: f32[N, 3], near: i32[N, K]):
            sixth[i:N, k:K] = (1 / (sum[c:3]((P[near[i, k], c] - P[i, c]) ** 2) + 0.8)) ** 3
            E[i:N] = sum[k:K](4 * sixth[i, k] * (sixth[i, k] - 1))
            return E
        """,
        {"N": 32768, "K": 48},
        _lennard_jones,
        {"near": below(32768)},
    ),
    "autocorrelation": Formula(
        "Autocorrelation, 128 lags of 64 × 8,064",
        """
        def autocorrelation(X: f32[C, T]):
            Y[c:C, lag:L] = sum[t:T](X[c, t] * pad(X[c, t + lag], 0))
            return Y
        """,
        {"C": 64, "T": 8064, "L": 128},
        _autocorrelation,
        scipy={"fftconvolve": lambda x: partial(_autocorrelation_scipy, x)},
        compiles=False,  # Inductor makes no code for complex numbers
    ),
}
