"""How PyTorch is to break its operators down, before the back end sees them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten

# Each of these is faster as a whole than as its parts.
_KEPT = (
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten.var.correction,
    aten.var_mean.correction,
    aten.max.default,
    aten.min.default,
)
# Core ATen has these, but they need no translation of their own.
_BROKEN_DOWN = (
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._batch_norm_with_update_functional,
    aten.native_batch_norm,
    aten.addmv,
    aten.dist,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.nll_loss2d_forward,
    aten.unfold_backward,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(_BROKEN_DOWN)}
    table |= {aten._native_batch_norm_legit_no_training.default: _batch_norm, aten.native_dropout.default: _dropout}
    return {operator: parts for operator, parts in table.items() if operator not in _KEPT}


def _batch_norm(
    x: torch.Tensor,
    gain: torch.Tensor | None,
    bias: torch.Tensor | None,
    mean: torch.Tensor,
    variance: torch.Tensor,
    _: float,
    epsilon: float,
) -> tuple[torch.Tensor, ...]:
    """One scale and one shift, which depend only on weights and so are worked out once."""
    dtype, channels = torch.promote_types(x.dtype, torch.float32), (-1, *[1] * (x.dim() - 2))
    scale = torch.rsqrt(variance.to(dtype) + epsilon)
    scale = scale if gain is None else scale * gain
    shift = -mean * scale if bias is None else bias - mean * scale
    return (x * scale.view(channels) + shift.view(channels)).to(x.dtype), mean.new_empty(0), mean.new_empty(0)


def _dropout(x: torch.Tensor, share: float, is_training: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The mask is drawn as eager PyTorch draws it. It does not depend on `x`, so it does not cut the graph in two."""
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - share)
    return x * kept * (1 / (1 - share) if share < 1 else 0), kept
