"""The rows that are timed on a GPU, and PyTorch's way to do each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional

from benchmarks.rows import ROWS, Row

MEMORY_BOUND = {
    "softmax": "M",
    "layer-norm": "M",
    "gelu": "M",
    "norm": "M",
    "matvec": "N",
    "transpose": "M",
    "depthwise": "N",
}
_SMALL = 40  # the longest axis of a row that a stand-in for a GPU runs


def _convolution(p: dict[str, Any], x: Any, f: Any, bias: Any = None) -> Callable[[], Any]:
    """On channels-last tensors, as cuDNN likes them."""
    x, options = x.permute(0, 3, 1, 2), {"stride": p["T"], "padding": p["P"]}
    f = (f.permute(3, 2, 0, 1) if f.ndim == 4 else f.permute(2, 0, 1)[:, None]).contiguous(
        memory_format=torch.channels_last
    )
    if bias is None:
        return lambda: functional.conv2d(x, f, groups=p["C"], **options).permute(0, 2, 3, 1)
    return lambda: functional.conv2d(x, f, bias, **options).relu_().permute(0, 2, 3, 1)


def _transposed(p: dict[str, Any], x: Any, f: Any) -> Callable[[], Any]:
    x, f = x.permute(0, 3, 1, 2), f.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
    return lambda: functional.conv_transpose2d(x, f, stride=p["T"], padding=p["P"]).permute(0, 2, 3, 1)


# By operator: from the parameters and the inputs, a call. PyTorch has no u8 × i8 product on a GPU.
PEERS: dict[str, Callable[..., Callable[[], Any]]] = {
    "matmul": lambda p, a, b: lambda: a @ b,
    "matvec": lambda p, a, b: lambda: a @ b,
    "dense_relu": lambda p, x, w, b: lambda: torch.addmm(b, x, w).relu_(),
    "attention": lambda p, *qkv: lambda: functional.scaled_dot_product_attention(*(t[None] for t in qkv))[0],
    "batch_matmul_transposed": lambda p, a, b: lambda: a @ b.mT,
    "conv2d_bias_relu": _convolution,
    "conv2d_depthwise": _convolution,
    "conv2d_transposed": _transposed,
    "softmax": lambda p, x: lambda: x.softmax(1),
    "layer_norm": lambda p, x, g, b: lambda: functional.layer_norm(x, g.shape, g, b, p["epsilon"]),
    "bias_gelu": lambda p, x, b: lambda: functional.gelu(x + b),
    "causal_attention": lambda p, *qkv: (
        lambda: functional.scaled_dot_product_attention(*(t[None] for t in qkv), is_causal=True)[0]
    ),
    "transpose": lambda p, x: lambda: x.T.contiguous(),
    "norm": lambda p, x: lambda: torch.linalg.vector_norm(x),
}


def gpu_rows(megabytes: int, is_small: bool = False) -> dict[str, tuple[Row, str]]:
    """Each with its definition, by name. A memory-bound row reads and writes so many megabytes."""
    large = Row("large", "matmul 4096³", "matmul", dict.fromkeys("MKN", 4096))
    half = large.source.replace("f32", "f16").replace("= sum", "= f16(sum").replace("B[k, j])", "B[k, j]))")
    long = Row("long-attention", "attention, 16 × 1,024 × 64", "attention", {"B": 16, "L": 1024, "D": 64})
    rows = [
        (replace(large, name="large-f16", title="f16 matmul 4096³"), half),
        (large, large.source),
        (long, long.source),
    ]
    for row in (row for row in ROWS if row.operator in PEERS):
        if name := MEMORY_BOUND.get(row.name):
            longer = row.params[name] * max(round(megabytes * 1e6 / row.bytes), 1)
            row = replace(row, params=row.params | {name: longer})
        rows.append((row, row.source))
    return {row.name: (_shrunk(row) if is_small else row, source) for row, source in rows}


def _shrunk(row: Row) -> Row:
    most = dict.fromkeys("HW", 8) | {"B": 2} | ({"N": 1} if "H" in row.params else {})
    params = {name: min(value, most.get(name, _SMALL)) for name, value in row.params.items()}
    return replace(row, params=params, title=f"{row.title}, shrunk")
