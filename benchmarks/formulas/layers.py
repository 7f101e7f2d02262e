"""Layers of models, and their gradients."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.formulas.formula import Formula, below, normal, segment_starts, uniform

_Call = Callable[[], Tensor]


def _rotary(x: Tensor, frequency: Tensor) -> Tensor:
    angle = torch.outer(torch.arange(x.shape[1], dtype=x.dtype), frequency).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angle.cos() + torch.cat((-second, first), -1) * angle.sin()


def _nibbles(packed: Tensor) -> Tensor:
    return torch.stack((packed & 15, packed >> 4), 1).flatten(0, 1)


def _unpacked(packed: Tensor, scale: Tensor) -> Tensor:
    return (_nibbles(packed).to(scale.dtype) - 8) * scale.repeat_interleave(128, 0)


def _int4_library(x: Tensor, packed: Tensor, scale: Tensor) -> _Call:
    weights = torch.ops.aten._convert_weight_to_int4pack_for_cpu(_nibbles(packed).T.int().contiguous(), 1)
    scales = torch.stack((scale, torch.zeros_like(scale)), -1)
    return partial(torch.ops.aten._weight_int4pack_mm_for_cpu, x, weights, 128, scales)


def _window_mask(length: int) -> Tensor:
    gap = torch.arange(length)[:, None] - torch.arange(length)
    return (gap >= 0) & (gap < 128)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], mask, is_causal=mask is None)[0]


def _selective_scan(x: Tensor, delta: Tensor, a: Tensor, into: Tensor, out: Tensor) -> Tensor:
    kept, added = torch.exp(delta[..., None] * a), (delta * x)[..., None] * into[:, :, None]
    state, steps = torch.zeros_like(kept[:, 0]), []
    for t in range(x.shape[1]):
        state = torch.addcmul(added[:, t], kept[:, t], state)
        steps.append(state @ out[:, t, :, None])
    return torch.stack(steps, 1)[..., 0]


def _lstm(x: Tensor, w: Tensor, u: Tensor, bias: Tensor) -> Tensor:
    start = [x.new_zeros(1, x.shape[1], u.shape[1])] * 2
    return torch.lstm(x, start, [w, u, bias, torch.zeros_like(bias)], True, 1, 0.0, False, False, False)[0]


def _layer_norm_gradient(x: Tensor, gain: Tensor, dy: Tensor) -> Tensor:
    _, mean, rstd = torch.native_layer_norm(x, gain.shape, gain, None, 1e-5)
    wanted = [True, False, False]
    dx: Tensor = torch.ops.aten.native_layer_norm_backward(dy, x, gain.shape, mean, rstd, gain, None, wanted)[0]
    return dx


def _channels_last(x: Tensor, w: Tensor) -> _Call:
    """The image arrives and leaves in NCHW."""
    packed = w.contiguous(memory_format=torch.channels_last)
    return lambda: functional.conv2d(x, packed, None, 2, 1).contiguous()


LAYERS = {
    "rotary": Formula(
        "Rotary embedding, 32 heads × 512 × 128",
        """
        def rotary(X: f32[H, T, 2 * D], frequency: f32[D]):
            Y[h:H, t:T, d:2 * D] = X[h, t, d] * cos(t * frequency[d % D]) + (
                -X[h, t, d + D] if d < D else X[h, t, d - D]
            ) * sin(t * frequency[d % D])
            return Y
        """,
        {"H": 32, "T": 512, "D": 64},
        _rotary,
        {"frequency": uniform(0, 0.5)},
    ),
    "bf16-linear": Formula(
        "`bf16` linear layer, 128×1024×1024",
        """
        def linear(X: bf16[M, K], W: const[bf16[N, K]], bias: const[bf16[N]]):
            Y[i:M, j:N] = bf16(sum[k:K](X[i, k] * W[j, k]) + bias[j])
            return Y
        """,
        {"M": 128, "K": 1024, "N": 1024},
        functional.linear,
        eager={
            "in f32": lambda x, w, b: partial(
                lambda w, b: functional.linear(x.float(), w, b).bfloat16(), w.float(), b.float()
            )
        },
        tolerance=1e-2,
    ),
    "int4-linear": Formula(
        "4-bit weights, 1×4096×4096",
        """
        def linear(X: f32[M, K], packed: const[u8[K // 2, N]], scale: const[f32[K // 128, N]]):
            W[k:K, j:N] = (((packed[k // 2, j] >> k % 2 * 4) & 15) - 8) * scale[k // 128, j]
            Y[i:M, j:N] = sum[k:K](X[i, k] * W[k, j])
            return Y
        """,
        {"M": 1, "K": 4096, "N": 4096},
        lambda x, packed, scale: x @ _unpacked(packed, scale),
        {"packed": below(256)},
        {"unpacked once": lambda x, *w: partial(torch.mm, x, _unpacked(*w)), "int4pack": _int4_library},
    ),
    "causal-attention": Formula(
        "Causal attention, 4 heads × 2,048 × 64", "causal_attention", {"B": 4, "L": 2048, "D": 64}, _attention
    ),
    "window-attention": Formula(
        "Attention in a window of 128, 4 × 1,024 × 64",
        """
        def attention(Q: f32[B, L, D], K: f32[B, L, D], V: f32[B, L, D]):
            S[b:B, i:L, j:L] = sum[d:D](Q[b, i, d] * K[b, j, d]) * rsqrt(D) if i - 128 < j <= i else -inf
            top[b:B, i:L] = max[j:L](S[b, i, j])
            E[b:B, i:L, j:L] = exp(S[b, i, j] - top[b, i])
            P[b:B, i:L, j:L] = E[b, i, j] / sum[k:L](E[b, i, k])
            O[b:B, i:L, d:D] = sum[j:L](P[b, i, j] * V[b, j, d])
            return O
        """,
        {"B": 4, "L": 1024, "D": 64},
        lambda q, k, v: _attention(q, k, v, _window_mask(1024)),
        eager={"mask made once": lambda q, k, v: partial(_attention, q, k, v, _window_mask(1024))},
    ),
    "cross-entropy": Formula(
        "Cross-entropy, 256 × 32,000",
        """
        def cross_entropy(X: f32[M, N], label: i64[M]):
            top[i:M] = max[j:N](X[i, j])
            loss[i:M] = top[i] + log(sum[j:N](exp(X[i, j] - top[i]))) - X[i, label[i]]
            return loss
        """,
        {"M": 256, "N": 32000},
        lambda x, label: functional.cross_entropy(x, label, reduction="none"),
        {"label": below(32000)},
    ),
    "embedding-gradient": Formula(
        "Embedding's gradient, 30,522 × 384 from 2,048 rows",
        "embedding",
        {"V": 30522, "D": 384, "N": 2048},
        lambda table, tokens, dy: torch.ops.aten.embedding_dense_backward(dy, tokens, len(table), -1, False),
        {"tokens": below(30522)},
        {"in place": lambda table, tokens, dy: partial(lambda y: y.zero_().index_add_(0, tokens, dy), table.clone())},
        gradient="table",
    ),
    "layer-norm-gradient": Formula(
        "Layer norm's gradient, 1,024 × 768",
        """
        def layer_norm(X: f32[M, N], gain: f32[N]):
            mean[i:M] = sum[j:N](X[i, j]) / N
            variance[i:M] = sum[j:N]((X[i, j] - mean[i]) ** 2) / N
            Y[i:M, j:N] = (X[i, j] - mean[i]) * rsqrt(variance[i] + 1e-5) * gain[j]
            return Y
        """,
        {"M": 1024, "N": 768},
        _layer_norm_gradient,
        gradient="X",
    ),
    "strided-conv": Formula(
        "NCHW convolution, 56², 64→128, stride 2",
        """
        def conv(X: f32[1, C, H, H], F: const[f32[K, C, 3, 3]]):
            Y[n:1, k:K, h:H // 2, w:H // 2] = sum[c:C, r:3, s:3](
                pad(X[n, c, 2 * h + r - 1, 2 * w + s - 1], 0) * F[k, c, r, s]
            )
            return Y
        """,
        {"C": 64, "H": 56, "K": 128},
        lambda x, w: functional.conv2d(x, w, None, 2, 1),
        eager={"channels last": _channels_last},
    ),
    "selective-scan": Formula(
        "Selective scan, 512 steps × 1,024 × 16",
        "selective_scan",
        {"B": 1, "T": 512, "D": 1024, "N": 16},
        _selective_scan,
        {"delta": uniform(0, 0.2), "A": uniform(-4, -0.1)},
        compiles=False,
    ),
    "lstm": Formula(
        "LSTM, 64 steps × 16 × 256",
        "lstm",
        {"T": 64, "B": 16, "C": 256, "D": 256},
        _lstm,
        {"W": normal(0.05), "U": normal(0.05)},
        compiles=False,
    ),
    "embedding-bag": Formula(
        "Embedding bag, 1,024 bags of 32 from 100,000 × 64",
        "embedding_bag",
        {"V": 100_000, "D": 64, "N": 32768, "B": 1024},
        lambda table, tokens, starts: functional.embedding_bag(
            tokens, table, starts, mode="sum", include_last_offset=True
        ),
        {"tokens": below(100_000), "starts": segment_starts(32768)},
    ),
}
