"""Random small PyTorch modules, as each of its two exporters writes them."""

import io
import logging
import warnings
from contextlib import redirect_stdout

import onnx
import torch
from torch import nn
from torch.nn import functional


class Chain(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.owned = nn.ModuleList(layer for layer in layers if isinstance(layer, nn.Module))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class SelfAttention(nn.Module):
    """Spelled out. Keys that the input masks are given `fill`, so a whole row may be."""

    def __init__(self, width, scale, fill):
        super().__init__()
        self.project, self.scale, self.fill = nn.Linear(width, 3 * width), scale, fill

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        mask = (x[..., :1] > 0.3).transpose(-1, -2)
        return (q @ k.transpose(-1, -2) * self.scale + mask * self.fill).softmax(-1) @ v


def _of_images(rng, x):
    rank, channels = x.ndim - 2, x.shape[1]
    taps, stride = rng.randint(1, 4), rng.randint(1, 3)
    pad, ceil = rng.randint(0, taps // 2), rng.random() < 0.5
    groups = rng.choice([n for n in range(1, channels + 1) if channels % n == 0])
    filters, dilation = groups * rng.randint(1, 3), rng.randint(1, 2)
    mode = rng.choice(["nearest", "nearest", ["linear", "bilinear", "trilinear"][rank - 1]])
    corners = None if mode == "nearest" else rng.random() < 0.5
    padding = rng.choice(["zeros", "reflect", "replicate", "circular"])

    def layer(name):
        return getattr(nn, f"{name}{rank}d")

    return [
        lambda: layer("Conv")(channels, filters, taps, stride, pad, dilation, groups, padding_mode=padding),
        lambda: layer("Conv")(channels, filters, taps, padding="same"),
        lambda: layer("ConvTranspose")(channels, filters, taps, stride, pad, rng.randrange(stride), groups),
        lambda: layer("MaxPool")(taps, stride, pad, dilation, ceil_mode=ceil),
        lambda: layer("AvgPool")(taps, stride, pad, ceil, rng.random() < 0.5),
        lambda: layer("AdaptiveAvgPool")(1),
        lambda: layer("BatchNorm")(channels),
        lambda: layer("InstanceNorm")(channels, affine=ceil),
        lambda: nn.GroupNorm(groups, channels),
        lambda: nn.PReLU(channels),
        lambda: nn.PixelShuffle(2),
        lambda: nn.Upsample([rng.randint(1, 37) for _ in range(rank)], mode=mode, align_corners=corners),
        lambda: nn.Upsample(scale_factor=rng.choice([0.5, 0.7, 1.2, 1.5, 2, 3]), mode=mode, align_corners=corners),
    ]


def _assigned(x, place, value):
    y = x.clone()
    y[place] = value(y[place])
    return y


def _of_anything(rng, x):
    width, axis, other = x.shape[-1], rng.randrange(x.ndim), rng.randrange(x.ndim)
    scale, fill = rng.choice([0.3, 7.0, 3e4]), rng.choice([-1e4, -1e9, torch.finfo(torch.float32).min])
    place = (*[slice(None)] * axis, rng.choice([0, -1, slice(1, 3), slice(None, None, 2), [0]]))
    functions = [
        lambda x: x.transpose(axis, other),
        lambda x: x.flatten(1) if x.ndim > 2 else x.unsqueeze(1),
        lambda x: x.squeeze(0) if x.ndim > 2 else x,
        lambda x: x.flip(axis).roll(1, other),
        lambda x: torch.cat([x, x.relu()], axis),
        lambda x: x.repeat_interleave(2, axis),
        lambda x: x.cumsum(axis),
        lambda x: (x * scale).softmax(axis),
        lambda x: x.masked_fill(x < 0, fill).log_softmax(axis).exp(),
        lambda x: x - x.mean(axis, keepdim=True),
        lambda x: x * (x.var(axis, keepdim=True, correction=0) + 1e-3).rsqrt(),
        lambda x: x.amax(axis, keepdim=True) - x,
        lambda x: functional.normalize(x, dim=axis),
        lambda x: functional.pad(x, (1, 2), value=0.5),
        lambda x: torch.where(x > 0.1, x, x * x).clamp(-2, 50),
        lambda x: x.tril(1),
        lambda x: x + torch.arange(x.shape[-1]) / x.shape[-1],
        lambda x: _assigned(x, place, lambda part: part * 16 - 4),
        lambda x: _assigned(x, place, lambda part: 0.5),
        lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=axis > 0),
    ]
    activations = [nn.ReLU, nn.GELU, nn.SiLU, nn.Mish, nn.ELU, nn.Softplus, nn.Hardswish, nn.Tanh, nn.Sigmoid, nn.ReLU6]
    return [
        *(lambda function=function: function for function in functions),
        *rng.sample(activations, 4),
        lambda: nn.Linear(width, rng.choice([1, 5, 16, 23])),
        lambda: nn.LayerNorm(width),
        lambda: nn.RMSNorm(width),
        lambda: SelfAttention(width, scale, fill),
    ]


def random_module(rng):
    """With an example of its input, and the bound on that if it holds token ids."""
    torch.manual_seed(rng.getrandbits(32))
    shape = [rng.choice([1, 2, 3]), rng.choice([1, 3, 4, 8]), *(rng.randint(2, 15) for _ in range(rng.randint(0, 2)))]
    rows = rng.choice([7, 50]) if rng.random() < 0.15 else None
    example = torch.randint(rows, shape[:2]) if rows else torch.randn(shape)
    layers = [nn.Embedding(rows, rng.choice([4, 9]))] if rows else []
    x, wanted = Chain(layers)(example), rng.randint(2, 6)
    while len(layers) < wanted:
        makers = _of_images(rng, x) if 3 <= x.ndim <= 5 and rng.random() < 0.5 else _of_anything(rng, x)
        try:
            with warnings.catch_warnings(action="ignore"):
                layer = rng.choice(makers)()
                y = Chain([layer]).eval()(x)
        except (RuntimeError, ValueError, IndexError, AssertionError):  # it does not fit this shape
            continue
        if 0 < y.numel() < 20_000:
            layers, x = [*layers, layer], y
    return Chain(layers).eval(), example, rows


def exported(module, example, opset=None, symbolic=False):
    """With an opset it is the tracing exporter's, and otherwise that of `torch.export`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        if opset is None:
            return torch.onnx.export(module, (example,), input_names=["x"], verbose=False).model_proto
        file, axes = io.BytesIO(), {"x": {0: "batch"}} if symbolic else None
        torch.onnx.export(
            module, (example,), file, input_names=["x"], opset_version=opset, dynamic_axes=axes, dynamo=False
        )
    return onnx.load_from_string(file.getvalue())
