"""When one of a model's results counts as right."""

import numpy as np

from compiler.reference.estimate import Array, distance

# Of an element's size plus the tensor's root mean square. The second is for a model that rounds to 16 bits.
TOLERANCE, HALF_TOLERANCE = 1e-3, 3e-2


def floats(array: Array) -> Array:
    return array.astype(np.float64)


def gap(a: Array, b: Array) -> Array:
    """NaN equals NaN, and is infinitely far from all else."""
    with np.errstate(all="ignore"):
        return distance(a, b) if a.dtype.kind in "iub" else distance(floats(a), floats(b))


def margins(wanted: Array, tolerance: float) -> Array:
    """How far off each element may be. An integer, an infinity and a NaN may not be off at all."""
    if wanted.dtype.kind in "iub":
        return np.zeros(wanted.shape)
    sizes = np.abs(floats(wanted))
    finite = sizes[np.isfinite(sizes)]
    # A mask's huge values must not excuse the others.
    usual = finite[finite / 1e6 <= np.median(finite[finite != 0])] if finite.any() else np.ones(1) * 1e-35
    typical = usual.max() * np.sqrt(np.mean(np.square(usual / usual.max())))
    return np.where(np.isfinite(sizes), tolerance * sizes + tolerance * typical, 0)


def deviation(result: Array, wanted: Array) -> dict[str, float]:
    """Over the elements that are finite in both."""
    is_finite = np.isfinite(floats(result)) & np.isfinite(floats(wanted))
    differences, size = gap(result, wanted)[is_finite], np.linalg.norm(floats(wanted)[is_finite])
    return {"relative": float(np.linalg.norm(differences) / (size or 1)), "largest": float(differences.max(initial=0))}


def first_difference(name: str, result: Array, wanted: Array, allowed: Array) -> str | None:
    if result.shape != wanted.shape:
        return f"{name} has shape {result.shape}, expected {wanted.shape}"
    wrong = gap(result, wanted) > allowed
    if not wrong.any():
        return None
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    margin = f" ± {allowed[at]:.2g}" if allowed[at] else ""
    return f"{name}{list(at)} is {result[at]!s}, expected {wanted[at]!s}{margin}; {wrong.sum()} of {wrong.size} differ"
