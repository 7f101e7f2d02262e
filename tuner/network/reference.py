"""What a model must compute, from ONNX's own evaluator. It shares none of the translation, fusion or layout."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from compiler.ir.dtypes import DType
from compiler.onnx.reading import brief
from compiler.onnx.signature import input_types
from tuner.network.evaluators import REPLACEMENTS
from tuner.reference import UncheckableError
from tuner.reference.estimate import Array

# Of an element's size plus the output's root mean square.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 3e-2
_NUDGE = 2.0**-16
_MOSTLY = 0.5
_KEEP_INDICES = {
    "Cast",
    "Concat",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


@dataclass(frozen=True)
class Expectation:
    inputs: dict[str, Array]
    outputs: dict[str, Array]


class Reference:
    def __init__(self, model: ModelProto, params: Mapping[str, float]) -> None:
        self._model, self._types = model, input_types(model, params)

    def draw(self) -> Expectation:
        """The first kind of input on which most of each output is finite."""
        cause = "most of an output is infinite or NaN"
        for inputs in self._draws():
            try:
                outputs = self._evaluate(inputs)
            except Exception as error:  # the evaluator has no one exception
                cause = f"ONNX's evaluator failed: {brief(error)}"
                continue
            if all(np.isfinite(_floats(y)).mean() > _MOSTLY for y in outputs.values() if y.size):
                return Expectation(inputs, outputs)
        raise UncheckableError(f"the model cannot be checked on any of the random inputs that were tried: {cause}")

    def mismatch(self, expected: Expectation, results: Sequence[Array]) -> str | None:
        """Near a tie or a step either side is right, so an element may also be what a nudge of the inputs makes it."""
        nudged: list[dict[str, Array]] = []
        for (name, wanted), result in zip(expected.outputs.items(), results, strict=True):
            if result.shape != wanted.shape:
                return f"{name} has shape {result.shape}, expected {wanted.shape}"
            if (right := _agrees(result, wanted)).all():
                continue
            nudged = nudged or [self._evaluate(self._nudged(expected.inputs, sign)) for sign in (1, -1)]
            if right.mean() > _MOSTLY or right.size == 1:
                right |= _agrees(result, nudged[0][name]) | _agrees(result, nudged[1][name])
            if not right.all():
                at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
                return (
                    f"{name}{list(at)} is {result[at]}, expected {wanted[at]}; {(~right).sum()} of {right.size} differ"
                )
        return None

    def _evaluate(self, feeds: dict[str, Array]) -> dict[str, Array]:
        evaluator = ReferenceEvaluator(self._model, new_ops=REPLACEMENTS)
        with np.errstate(all="ignore"):
            return dict(zip(evaluator.output_names, map(np.asarray, evaluator.run(None, feeds)), strict=True))

    def _nudged(self, inputs: dict[str, Array], sign: int) -> dict[str, Array]:
        """Weights too, since a model's inputs may all be integers."""
        rng, weights = (
            np.random.default_rng(1),
            {t.name: numpy_helper.to_array(t) for t in self._model.graph.initializer},
        )
        large = {name: array for name, array in weights.items() if array.size > 16}  # the others may decide shapes
        return {
            name: np.asarray(x * (1 + sign * _NUDGE * rng.standard_normal(x.shape)), x.dtype)
            if x.dtype.kind == "f"
            else x
            for name, x in (large | inputs).items()
        }

    def _draws(self) -> Iterator[dict[str, Array]]:
        rng = np.random.default_rng(0)

        def drawn(name: str, dtype: DType, shape: tuple[int, ...], attempt: int) -> Array:
            if dtype.is_float:
                return rng.uniform(0.1, 1, shape) if attempt % 2 else rng.standard_normal(shape)
            if attempt >= 2:
                return np.full(shape, 3 - attempt)
            if rows := self._rows_indexed_by(name):
                return rng.integers(0, min(rows, dtype.limits[1]), shape)
            if dtype.bits == 8 and dtype.is_integer:
                return rng.integers(*dtype.limits, shape, endpoint=True)
            return np.asarray(rng.random(shape) < 0.75)  # most likely a mask

        for attempt in range(4):
            yield {
                n: np.asarray(drawn(n, t, shape, attempt)).astype(t.numpy_name) for n, (t, shape) in self._types.items()
            }

    def _rows_indexed_by(self, name: str) -> int | None:
        tables, carriers, rows = {t.name: t.dims for t in self._model.graph.initializer}, {name}, []
        for node in self._model.graph.node:
            if node.op_type in _KEEP_INDICES and node.input[0] in carriers:
                carriers.update(node.output)
            elif node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in tables:
                rows.append(tables[node.input[0]][next((a.i for a in node.attribute if a.name == "axis"), 0)])
        return min(rows, default=None)


def _floats(array: Array) -> Array:
    return array.astype(np.float64)


def _agrees(result: Array, wanted: Array) -> Array:
    if result.dtype.kind in "iub":
        return np.asarray(result == wanted)
    tolerance, finite = (
        _HALF_TOLERANCE if result.itemsize == 2 else _TOLERANCE,
        _floats(wanted)[np.isfinite(_floats(wanted))],
    )
    # A mask's huge values must not excuse the others.
    usual = finite[np.abs(finite) <= 1e6 * np.median(np.abs(finite[finite != 0]))] if finite.any() else np.zeros(1)
    typical = np.sqrt(np.mean(np.square(usual)))
    return np.asarray(np.isclose(_floats(result), _floats(wanted), tolerance, tolerance * typical, equal_nan=True))
