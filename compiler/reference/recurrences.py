"""Recurrences, step by step.

Two things set them apart. A step costs NumPy's overhead however small it is, so a long and narrow recurrence is cut
into runs that are computed side by side, again and again until they agree at their joints. And a worst-case error can
grow with every step even where the true one dies away, as in a resonant filter. Such a bound gives way to a measured
one: how far the results move when each step is pushed by as much as it may round.
"""

from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import default_rng

from compiler.ir.expr import Axis, Binary, Cast, Compare, Expr, Index, Reduce, Unary, accesses, substitute, walk
from compiler.ir.program import Compute
from compiler.reference.estimate import Array, Estimate, distance, estimate, precision, working_type

_SHORTEST_RUN, _RUNS_GROW, _FEWEST_RUNS = 64, 8, 16
_ROUNDS = 3  # one to get the runs' ends, one to carry them on, and one to see that nothing moves
_NARROW = 2048  # elements in a step
_LOOSE = 1e-3  # an error above this share of a tensor's typical size
_CHAOTIC = 3e-2
_MARGIN, _NEIGHBOURS = 8, 9  # a measured error is this many times the largest move in so many steps

Evaluate = Callable[[tuple[Axis, ...], Expr], Estimate]
Pushes = dict[str, Array]  # for each stage, the direction in which to push each element, with the steps first


def run_recurrence(stages: Sequence[Compute], tensors: MutableMapping[str, Estimate], evaluate: Evaluate) -> None:
    """Leaves each stage's result in `tensors`, which is where `evaluate` reads it. Floats are held as float64."""
    steps = _Steps(stages, tensors, evaluate)
    bounded = steps.run(None)
    if _is_continuous(stages) and any(map(_is_loose, bounded.values())):
        values, rng = {s.tensor.name: _in_order(bounded[s.tensor.name].value, s) for s in stages}, default_rng(0)
        outward = {name: np.sign(value) for name, value in values.items()}
        scattered = {name: rng.choice(np.array([-1, 1], np.int8), value.shape) for name, value in values.items()}
        pushed = [steps.run(pushes) for pushes in (outward, scattered)]
        for stage in stages:
            name = stage.tensor.name
            moves = np.maximum(*(distance(each[name].value, bounded[name].value) for each in pushed))
            bounded[name] = _tightened(bounded[name], moves, stage)
    tensors.update({name: estimate(result.value, result.error) for name, result in bounded.items()})


class _Steps:
    def __init__(self, stages: Sequence[Compute], tensors: MutableMapping[str, Estimate], evaluate: Evaluate) -> None:
        self._stages, self._tensors, self._evaluate = stages, tensors, evaluate
        self._count = stages[0].axes[stages[0].step_position].extent

    def run(self, push: Pushes | None) -> dict[str, Estimate]:
        """With `push`, each step takes the earlier ones as exact, and its results are moved by their own error."""
        results = {}
        for tensor in (stage.tensor for stage in self._stages):
            values = np.zeros(tensor.shape, working_type(tensor.dtype))
            results[tensor.name] = Estimate(values) if push else Estimate(values, np.zeros(tensor.shape))
        self._tensors.update(results)
        done, length = 0, _SHORTEST_RUN
        is_narrow = max(stage.tensor.size for stage in self._stages) <= _NARROW * self._count
        while is_narrow and self._count - done >= _FEWEST_RUNS * length:
            done, length = self._in_runs(done, length, push), length * _RUNS_GROW
        for step in range(done, self._count):
            self._compute(range(step, step + 1), push)
        return results

    def _in_runs(self, done: int, length: int, push: Pushes | None) -> int:
        """Gives the number of steps that are now final. Each round settles at least one more run."""
        for _ in range(_ROUNDS):
            before = [tuple(np.copy(array) for array in self._by_step(stage)) for stage in self._stages]
            for offset in range(length):
                self._compute(range(done + offset, self._count, length), push)
            moved = np.any([self._moved(stage, *old) for stage, old in zip(self._stages, before, strict=True)], 0)
            done += length
            if not moved[done - length :].any():
                for stage in () if push else self._stages:
                    value, error = self._by_step(stage)
                    error[done:][~_fits(value[done:], stage)] = np.inf
                return self._count
        return done

    def _moved(self, stage: Compute, value: Array, error: Array) -> Array:
        """For each step. Past an overflow nothing is promised, since the sign of an infinity never settles."""
        now, bound = self._by_step(stage)
        dtype = stage.tensor.dtype
        slack = precision(dtype).unit * _typical(now) / 16 if dtype.is_float else 0
        moved = (distance(now, value) > slack) | ((bound > 1.01 * error) & (error < _LOOSE * _typical(now)))
        moved &= _fits(now, stage) | _fits(value, stage)
        return moved.reshape(len(moved), -1).any(1)

    def _by_step(self, stage: Compute) -> tuple[Array, Array]:
        """Views of its values and errors, with the steps first and in the order in which they run."""
        stored = self._tensors[stage.tensor.name]
        arrays = stored.value, np.broadcast_to(0.0, stored.value.shape) if stored.exact else stored.error
        value, error = (_in_order(array, stage) for array in arrays)
        return value, error

    def _compute(self, steps: range, push: Pushes | None) -> None:
        for stage in self._stages:
            assert stage.recurrence
            time = stage.axes[stage.step_position]
            number = Index.of(time.name) * steps.step + steps.start
            now = -number + (self._count - 1) if stage.recurrence.is_reversed else number
            axes = (replace(time, extent=len(steps)), *(axis for axis in stage.axes if axis != time))
            result = self._evaluate(axes, substitute(stage.body, {time.name: now}))
            (value, error), place = self._by_step(stage), slice(steps.start, steps.stop, steps.step)
            if not push:
                value[place], error[place] = result.value, result.error
            else:
                value[place] = result.value + push[stage.tensor.name][place] * result.error


def _in_order(array: Array, stage: Compute) -> Array:
    return np.moveaxis(array, stage.step_position, 0)[:: -1 if stage.recurrence and stage.recurrence.is_reversed else 1]


def _fits(values: Array, stage: Compute) -> Array:
    dtype = stage.tensor.dtype
    return np.abs(values, dtype=np.float64) <= (precision(dtype).largest if dtype.is_float else np.inf)


def _typical(values: Array) -> float:
    sizes = np.abs(values.flat[:: values.size // 4096 | 1], dtype=np.float64)
    return float(np.median(sizes)) if (sizes := sizes[np.isfinite(sizes) & (sizes > 0)]).size else 0.0


def _is_loose(result: Estimate) -> bool:
    loose = result.error > _LOOSE * np.maximum(np.abs(result.value), _typical(result.value))
    return bool(np.mean(loose) > 0.05 and np.mean(np.isfinite(result.value)) > 0.5)


def _is_continuous(stages: Sequence[Compute]) -> bool:
    """Whether no step can turn a small error into a jump. A push might miss a jump that a kernel makes."""
    carried = {stage.tensor.name for stage in stages}

    def jumps(node: Expr) -> bool:
        match node:
            case Unary("floor" | "ceil" | "round" | "tf32") | Binary("//" | "%" | "atan2") | Compare():
                return True
            case Cast() | Reduce():
                return not node.dtype.is_float or node.dtype.bits < 32
        return False

    nodes = (node for stage in stages for node in walk(stage.body) if jumps(node))
    is_wide = all(stage.tensor.dtype.is_float and stage.tensor.dtype.bits >= 32 for stage in stages)
    return is_wide and all(carried.isdisjoint(read.tensor for read in accesses(node)) for node in nodes)


def _tightened(bounded: Estimate, moves: Array, stage: Compute) -> Estimate:
    """From the first step that a push moves far, the trajectory may have gone anywhere, so the worst case stands."""
    from scipy.ndimage import maximum_filter1d  # slow to import, and seldom needed

    size = np.abs(bounded.value)
    measured = _MARGIN * (
        maximum_filter1d(moves, _NEIGHBOURS, stage.step_position) + precision(stage.tensor.dtype).unit * size
    )
    strays = ~(measured <= _CHAOTIC * np.maximum(size, _typical(size)))
    np.logical_or.accumulate(_in_order(strays, stage), out=_in_order(strays, stage))
    return Estimate(bounded.value, np.where(strays, bounded.error, np.minimum(bounded.error, measured)))
