"""How much of a stage its conditions on indices rule out, as a causal mask rules out half."""

from collections.abc import Sequence

import numpy as np

from compiler.ir.expr import Axis, Const, Index, Select, accesses, variables
from compiler.ir.facts import implied
from compiler.ir.guards import linear_axes
from compiler.schedule import Stage

_WORTH_SKIPPING = 0.8  # with more left than this, the tests cost what they save
_FROM_DATA = 0.75  # a guess at what a bound from data leaves, such as a sequence's length
_POINTS = 512


def skipped_terms(stage: Stage) -> tuple[frozenset[str], float]:
    """The axes of the conditions by which its loops are worth narrowing, and the share of terms that are then added."""
    if not stage.reduction:
        return frozenset(), 1
    if stage.sparsity:
        return stage.sparsity.bounded, stage.sparsity.share
    reducing, needed = {axis.name for axis in stage.reduction.axes}, _share(stage.reduction.needed, stage.axes)
    gaps = [gap for gap in stage.guarded_term.gaps if linear_axes(gap) & reducing] if stage.guarded_term else []
    share = _share(gaps, stage.all_axes) * (_FROM_DATA if any(map(accesses, gaps)) else 1)
    if share > _WORTH_SKIPPING:
        return frozenset(), needed
    return frozenset().union(*map(variables, gaps)), share * needed


def varied_results(stage: Stage) -> float:
    match stage.results:
        case (Select(condition, _, Const()),):
            return _share(implied(condition), stage.axes)
    return 1


def _share(gaps: Sequence[Index], axes: Sequence[Axis]) -> float:
    """Of the points at which all are at least 0, estimated from a fixed sample. Only linear ones are counted."""
    linear = [gap for gap in gaps if not gap.children()]
    if not linear or not all(axis.extent for axis in axes):
        return 1
    rng = np.random.default_rng(0)
    points: dict[object, np.ndarray] = {axis.name: rng.integers(0, axis.extent, _POINTS) for axis in axes}
    holds = [sum((points[atom] * factor for atom, factor in gap.terms), np.full(_POINTS, gap.offset)) for gap in linear]
    return max(float(np.mean(np.min(holds, 0) >= 0)), 1 / _POINTS)
