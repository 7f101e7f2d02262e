"""Inputs on which a program can be checked, with the outputs that they must give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Reduce, accesses, walk
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.reducers import SUM
from compiler.reference.estimate import Array, Estimate, distance, numpy_type, working_type
from compiler.reference.evaluator import Evaluator
from tuner.reference.positions import Position, Role, positions_in, segment_array

_PERIOD = 1_000_003  # larger inputs repeat; a prime, so that no wrong stride lands on the same values
_CHUNK = 1 << 16
_LONG_SUM = 1 << 16
_DRIFTING_SUM = 1 << 13  # a longer one gets a sample on which drift would show
_SPARSE_TERMS = 12
_GOOD_ENOUGH = 0.75  # the score, out of 1, at which no further kind of input is tried
_LIVELY, _NEIGHBOURS = 0.5, 64  # outputs vary enough if half differ from the next, among the first 64 along each axis
_LOOSE = 0.1  # a tolerance above this share of an output's typical size checks too little


class UncheckableError(ValueError):
    """No input was found on which a wrong kernel would show."""


@dataclass(frozen=True)
class Sample:
    description: str
    inputs: tuple[Array, ...]
    outputs: tuple[Estimate, ...]

    def mismatch(self, program: Program, results: Sequence[Array]) -> str | None:
        """Name the first element that a right kernel could not have given."""
        for name, expected, result in zip(program.outputs, self.outputs, results, strict=True):
            if (offset := _first_wrong(expected, result, program.tensors[name].dtype)) is not None:
                index = tuple(map(int, np.unravel_index(offset, expected.value.shape)))
                margin = "" if expected.exact or not expected.error[index] else f" ± {expected.error[index]:.2g}"
                return (
                    f"{name}[{', '.join(map(str, index)) or '()'}] is {result[index]!s}, "
                    f"expected {expected.value[index]!s}{margin}, on {self.description}"
                )
        return None


@dataclass(frozen=True)
class _Draw:
    """One kind of random input. Floats are normal, with mean `centre` and standard deviation `scale`."""

    description: str
    centre: float
    scale: float
    positive: bool = False
    integers: int | None = None  # the greatest magnitude of an integer input; `None` leaves it to the type
    whole: bool = False
    sparse: bool = False  # sums have few terms that are not zero, so tolerances grow slowly along a chain of them
    damped: bool = False  # a recurrence's weights are so small that each step shrinks the one before


_DRAWS = (
    _Draw("random inputs", 0, 1),
    _Draw("positive random inputs", 0, 1, positive=True, integers=100),
    _Draw("sparse random inputs", 0, 1, integers=100, sparse=True),
    _Draw("small random inputs", 0, 0.1, integers=4),
    _Draw("small positive random inputs", 0, 0.1, positive=True, integers=4),
    _Draw("random inputs near 1", 1, 0.01, positive=True, integers=1),
    _Draw("large positive random inputs", 0, 30, positive=True, integers=10_000),
    _Draw("tiny random inputs", 0, 0.001, integers=1),
    _Draw("negative random inputs", 0, -1, positive=True, integers=10),
)
_DAMPED = _Draw("damped random inputs", 0, 0.3, damped=True)
_FLAT = _Draw("flat inputs", 0.7, 0, positive=True, integers=100)  # equal terms round the same way each time


def first_sample(program: Program, extra_roundings: int) -> Sample:
    """Just the first of `draw_samples`."""
    sample, _ = _best_sample(program, np.random.default_rng(0))
    return widened(program, sample, extra_roundings) if extra_roundings else sample


def _best_sample(program: Program, rng: np.random.Generator) -> tuple[Sample, list[float]]:
    """Each kind of input is scored by the share of outputs that get a tight tolerance. The best has its shares."""
    best: tuple[float, Sample, list[float]] | None = None
    draws = (_DAMPED, *_DRAWS) if any(stage.recurrence for stage in program.stages) else _DRAWS
    for draw in draws if program.inputs else draws[:1]:
        sample, in_range = _sample(program, draw, rng)
        shares = _checked_shares(program, sample)
        score = (min(shares) + sum(shares) / len(shares)) / 2 * (1 + in_range) / 2
        if best:  # a redraw must not win by driving every output to one value
            score *= min(map(_variety, sample.outputs))
        if best is None or score > best[0]:
            best = score, sample, shares
        if score >= _GOOD_ENOUGH:
            break
    assert best is not None
    return _with_varied_outputs(program, best[1], rng), best[2]


def draw_samples(program: Program, seed: int = 0, must_tell: bool = True) -> list[Sample]:
    """The samples that a kernel must pass. It is timed on the first.

    If they `must_tell` a wrong kernel from a right one, and cannot, this raises `UncheckableError`.
    """
    rng = np.random.default_rng(seed)
    first, shares = _best_sample(program, rng)
    samples = [first]
    if program.inputs:
        if any(map(_could_drift, _reductions(program))):
            samples.append(_sample(program, _FLAT, rng)[0])
        # On small integers a sum is exact in any order, so one lost term shows, and ties are common. None is zero.
        size = 1 if _longest_reduction(program) > _LONG_SUM else 3
        samples.append(_sample(program, _Draw("small whole inputs", 0, size, integers=size, whole=True), rng)[0])
    for name, share, other in zip(program.outputs, shares, _checked_shares(program, samples[-1]), strict=True):
        if must_tell and not share and not other:
            raise UncheckableError(
                f"kernels for {program.name} cannot be checked: on every kind of input tried, each element of {name} "
                "is NaN or is decided by rounding"
            )
    return samples


def widened(program: Program, sample: Sample, extra_roundings: int) -> Sample:
    return Sample(sample.description, sample.inputs, Evaluator(program, sample.inputs, extra_roundings).run())


def _with_varied_outputs(program: Program, sample: Sample, rng: np.random.Generator) -> Sample:
    """Fixed-point code shifts small integers away to nothing, so each wide input is tried over all of 32 bits."""
    positions, tried = positions_in(program), [sample]
    for position, tensor in enumerate(program.inputs):
        if tensor.dtype in (DType.i32, DType.i64) and tensor.name not in positions and _liveliness(sample) < _LIVELY:
            inputs = list(sample.inputs)
            inputs[position] = _array(tensor, _Draw("", 0, 1, integers=1 << 31), None, rng)
            wider = Sample(sample.description, tuple(inputs), Evaluator(program, inputs).run())
            tried += [wider] * (min(_checked_shares(program, wider)) >= min(_checked_shares(program, sample)))
    return max(tried, key=_liveliness) if tried[1:] else sample


def _liveliness(sample: Sample) -> float:
    """The share of elements that differ from the next, along whichever axis of whichever output has the least."""
    moved = (np.moveaxis(o.value, axis, 0)[:_NEIGHBOURS] for o in sample.outputs for axis in range(o.value.ndim))
    return min((float(np.mean(value[1:] != value[:-1])) for value in moved if value[1:].size), default=1.0)


def _sample(program: Program, draw: _Draw, rng: np.random.Generator) -> tuple[Sample, float]:
    positions, seed = positions_in(program), rng.bit_generator.state["state"]["state"]
    weights = _recurrent_weights(program) if draw.damped or draw.whole else {}

    def drawn(tensor: Tensor) -> Array:
        position = positions.get(tensor.name)
        if position and position.role is not Role.index and tensor.dtype.is_integer:
            return segment_array(tensor, position, seed, draw.whole).astype(numpy_type(tensor.dtype))
        is_weight = tensor.name in weights and tensor.dtype.is_float
        own = replace(_DAMPED, scale=0.6 / weights[tensor.name]) if is_weight else draw
        return _array(tensor, own, position, rng)

    inputs = tuple(map(drawn, program.inputs))
    if draw.sparse:
        density = _SPARSE_TERMS / max(_reduction_lengths(program), default=1)
        for tensor, array in zip(program.inputs, inputs, strict=True):
            if array.ndim > 1 and tensor.name not in positions:
                array[np.resize(rng.random(min(array.size, _PERIOD)) > density, array.shape)] = 0
    evaluator = Evaluator(program, inputs)
    return Sample(draw.description, inputs, evaluator.run()), evaluator.gathers_in_range


def _array(tensor: Tensor, draw: _Draw, position: Position | None, rng: np.random.Generator) -> Array:
    count, dtype = min(tensor.size, _PERIOD), tensor.dtype
    values: Array
    if dtype is DType.bool:
        values = rng.integers(0, 2, count)
    elif dtype.is_integer and position and (draw.whole or draw.integers is None):
        extent, margin = position.extent, position.extent // 16 + 1  # a few fall outside, to try the clamp
        values = rng.integers(max(-margin, dtype.limits[0]), min(extent + margin, dtype.limits[1]), count)
    elif draw.whole:
        choices = [n for n in range(-int(draw.scale), int(draw.scale) + 1) if n > 0 or (n and not dtype.is_unsigned)]
        values = np.array(choices, np.int8)[rng.integers(0, len(choices), count, np.uint8)]
    elif dtype.is_float:
        values = rng.standard_normal(count, np.float64 if dtype is DType.f64 else np.float32)
        values = (np.abs(values) if draw.positive else values) * draw.scale + draw.centre
    else:
        least, greatest = dtype.limits
        size = draw.integers or 1 << 15
        values = rng.integers(1 if draw.positive else max(least, -size), min(greatest, size), count, endpoint=True)
    return np.resize(values.astype(numpy_type(dtype)), tensor.shape)


def _recurrent_weights(program: Program) -> dict[str, int]:
    """The tensors that a recurrence's sums multiply its earlier steps by, each with the number of terms."""
    members = [stage for stage in program.stages if isinstance(stage, Compute) and stage.recurrence]
    carried = {stage.tensor.name for stage in members}
    sums = (node for stage in members for node in walk(stage.body) if isinstance(node, Reduce) and node.reducer == SUM)
    reads = [({read.tensor for read in accesses(node)}, prod(axis.extent for axis in node.axes)) for node in sums]
    return {name: max(terms, 1) for names, terms in reads if names & carried for name in names}


def _reductions(program: Program) -> list[Reduce]:
    nodes = (node for stage in program.stages if isinstance(stage, Compute) for node in walk(stage.body))
    return [node for node in nodes if isinstance(node, Reduce)]


def _could_drift(node: Reduce) -> bool:
    return node.reducer == SUM and node.dtype is DType.f32 and prod(a.extent for a in node.axes) > _DRIFTING_SUM


def _reduction_lengths(program: Program) -> list[int]:
    return [max(prod(axis.extent for axis in node.axes), 1) for node in _reductions(program)]


def _longest_reduction(program: Program) -> int:
    """An upper bound on the terms in a sum, which may be spread over several stages."""
    lengths = _reduction_lengths(program)
    return min(prod(lengths), max([*lengths, *(tensor.size for tensor in program.inputs)]))


def _variety(output: Estimate) -> float:
    """1 if a fair share of the elements differ, and down to a quarter if all are the same."""
    values = output.value.reshape(-1)[:: output.value.size // _CHUNK | 1].astype(np.float64)
    if values.size < 2:
        return 1
    commonest = np.unique(values, return_counts=True)[1].max() / values.size
    return float(min(1, 0.25 + 4 * (1 - commonest)))


def _checked_shares(program: Program, sample: Sample) -> list[float]:
    """For each output, the share of elements whose check means something. A certain infinity counts for little."""
    shares = []
    for name, output in zip(program.outputs, sample.outputs, strict=True):
        stride = output.value.size // _CHUNK | 1
        value = output.value.reshape(-1)[::stride].astype(np.float64)
        error = output.error if output.exact else output.error.reshape(-1)[::stride]
        finite = np.isfinite(value)
        typical = np.median(sizes) if (sizes := np.abs(value[finite & (value != 0)])).size else 1e-30
        sharp = error <= _LOOSE * np.maximum(np.abs(np.where(finite, value, 0)), typical)
        if not program.tensors[name].dtype.is_float:
            sharp = sharp & (error <= np.abs(value) / 1000)
        shares.append(float(np.mean(sharp * np.where(finite, 1, np.isinf(value) / 4))) if value.size else 1.0)
    return shares


def _first_wrong(expected: Estimate, result: Array, dtype: DType) -> int | None:
    wanted, found, errors = expected.value.reshape(-1), result.reshape(-1), expected.error.reshape(-1)
    if dtype is DType.bool:  # so that a byte other than 0 or 1 shows
        wanted, found, dtype = wanted.view(np.uint8), found.view(np.uint8), DType.u8
    with np.errstate(all="ignore"):
        for chunk in _chunks(wanted.size):
            a, b, error = wanted[chunk], found[chunk], expected.error if expected.exact else errors[chunk]
            if ((np.abs(a - b) < error) | (a == b) if a.dtype.kind == "f" else a == b).all():
                continue
            wrong = distance(a.astype(working_type(dtype)), b.astype(working_type(dtype))) > error
            if wrong.any():
                return int(chunk.start + wrong.argmax())
    return None


def _chunks(size: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))
