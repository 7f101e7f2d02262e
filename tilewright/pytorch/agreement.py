"""Whether a segment's results are those of eager PyTorch."""

from collections.abc import Callable, Sequence

import torch

# Of an element's size plus its tensor's root mean square, by the bytes in the narrowest float.
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-8}
_NUDGES = {2: 2.0**-6, 4: 2.0**-16, 8: 2.0**-44}  # many roundings, as a share of each input's elements
_TRIES = 3
_LEAST_SIZE = 1e-3  # stands for the root mean square of a tensor of zeros

Tensors = Sequence[torch.Tensor]


def disagreement(results: Tensors, eager: Callable[..., Tensors], inputs: Tensors, float_bytes: int) -> str | None:
    """Near a tie or after a cancellation, rounding decides a result. So ours may be off by as much as PyTorch's own
    are when the inputs are nudged."""
    wanted, generator = eager(*inputs), torch.Generator().manual_seed(0)
    margins = [_margins(y, _TOLERANCES[float_bytes]) for y in wanted]
    excused, tries = [(0, 0.0)] * len(wanted), _TRIES
    for position, (result, y) in enumerate(zip(results, wanted, strict=True)):
        count, largest = _errors(result, y, margins[position])
        while count and (count > 2 * excused[position][0] or largest > 8 * excused[position][1]):
            if not tries:
                at = tuple((_gaps(result, y) - margins[position]).argmax().reshape(1).tolist())
                ours, theirs = result.reshape(-1)[at].item(), y.reshape(-1)[at].item()
                return f"it gave {ours} where PyTorch gives {theirs}; {count} of {y.numel()} elements differ"
            nudged, tries = eager(*(_nudged(x, _NUDGES[float_bytes], generator) for x in inputs)), tries - 1
            moved = map(_errors, nudged, wanted, margins)
            excused = [(max(a, c), max(b, d)) for (a, b), (c, d) in zip(excused, moved, strict=True)]
    return None


def _gaps(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """NaN equals NaN, and is infinitely far from all else."""
    gaps = (a.double() - b.double()).abs().nan_to_num(torch.inf, torch.inf)
    if not a.is_floating_point():
        gaps = gaps.clamp(min=1)
    return gaps.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)


def _errors(result: torch.Tensor, wanted: torch.Tensor, margins: torch.Tensor) -> tuple[int, float]:
    """How many elements are outside their margins, and the largest gap."""
    gaps = _gaps(result, wanted)
    return int((gaps > margins).sum()), float(gaps.max()) if gaps.numel() else 0.0


def _margins(wanted: torch.Tensor, tolerance: float) -> torch.Tensor:
    if not wanted.is_floating_point():
        return torch.zeros(())
    sizes = wanted.double().abs().nan_to_num(0, 0)
    usual = sizes[(sizes > 0) & (sizes < torch.finfo(wanted.dtype).max / 4)]  # a mask's values must not excuse others
    return tolerance * (sizes + (usual.square().mean().sqrt() if usual.numel() else _LEAST_SIZE))


def _nudged(x: torch.Tensor, size: float, generator: torch.Generator) -> torch.Tensor:
    if not x.is_floating_point():
        return x
    moved = x * (1 + size * torch.randn(x.shape, generator=generator, dtype=torch.float64)).to(x.device, x.dtype)
    return moved.where(moved.isfinite(), x)
