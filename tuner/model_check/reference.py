"""The check of a whole model: inputs to try it on, and whether its outputs are those of its original file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, product

import numpy as np

from compiler.ir.dtypes import DType
from compiler.onnx.reading import brief, node_label
from compiler.onnx.signature import input_types
from compiler.onnx.small_types import as_declared, as_passed
from compiler.onnx.weights import OnnxModel
from compiler.reference.estimate import Array
from tuner.model_check.agreement import HALF_TOLERANCE, TOLERANCE, first_difference, floats, gap, margins
from tuner.model_check.corrections import Noise
from tuner.model_check.diagnosis import first_divergence
from tuner.model_check.oracle import Oracle, OracleError, Visit, quantises
from tuner.reference import UncheckableError

_NUDGE = 2.0**-16
# Seeds and sizes. A nudge of ±0 moves nothing, and only decides which zero a maximum of 0 and -0 gives.
_NUDGES = [(seed, sign * size) for seed, size in enumerate([1.0] * 3 + [0.0]) for sign in (1, -1)]
_NUDGE_IN_16_BITS = 2.0**-9
_DRIFTS, _DRIFT_MARGIN = 2, 2  # nudged runs that measure a drift, and how many times that an output may be off
_MOSTLY = 0.5
_Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]
# Tried in order. The later ones are for models with a narrow domain, such as the logarithm of a weighted sum.
_FLOAT_DRAWS: list[_Draw] = [
    lambda rng, shape: rng.standard_normal(shape),
    lambda rng, shape: rng.uniform(0.1, 1, shape),
    lambda rng, shape: rng.integers(1, 4, shape),
    lambda rng, shape: rng.uniform(1, 3, shape),
    lambda rng, shape: rng.uniform(10, 30, shape),
    lambda rng, shape: rng.uniform(-1, -0.1, shape),
    lambda rng, shape: rng.uniform(-30, -10, shape),
    *[lambda rng, shape: rng.standard_normal(shape)] * 6,
]
_NEXT_STEPS = (
    "No bundle was made. This is a fault in Tilewright or in ONNX Runtime, so please report it with this message. "
    "Meanwhile `tilewright show` prints the kernels, and writing that layer with other operators may avoid it."
)

# These operators pass an index on unchanged.
_MOVING = {"Cast", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"}
_MOVING |= {"Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class Expectation:
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    tolerance: float = TOLERANCE
    constant: frozenset[str] = frozenset()  # the outputs that no input has a bearing on
    # A model that quantises or rounds its values on the way has a drift for each output: see `Reference.mismatch`.
    drifts: dict[str, float] | None = None
    original: dict[str, Array] = field(default_factory=dict)  # the outputs before `weights` and `precision`


class Reference:
    def __init__(self, model: OnnxModel, params: Mapping[str, float], rounds_operands: bool = False) -> None:
        self._model, self._types, self._oracle = model.proto, input_types(model.proto, params), Oracle(model)
        self._declared = {value.name: value.type.tensor_type.elem_type for value in model.proto.graph.input}
        self._rounds_operands = rounds_operands

    def outputs(
        self, inputs: Mapping[str, Array], noise: Noise | None = None, observe: Callable[[Visit], object] = id
    ) -> dict[str, Array]:
        """Inputs and outputs are in the types in which a bundle takes and gives them."""
        return {name: as_passed(y) for name, y in self._oracle.run(self._feeds(inputs), noise, observe).items()}

    def _feeds(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {name: as_declared(x, self._declared[name]) for name, x in inputs.items()}

    def draw(self) -> Expectation:
        """The first kind of input on which most of each output is finite, or failing that some of each."""
        cause, best = "", None
        for inputs in self._draws():
            try:
                expected = self.expect(inputs)
            except OracleError as error:
                cause = cause or brief(error)
                continue
            varying = (y for name, y in expected.outputs.items() if y.size and name not in expected.constant)
            share = min((np.isfinite(floats(y)).mean() for y in varying), default=1)
            if share > _MOSTLY:
                return expected
            cause = "an output is all infinite or NaN"
            best = (share, expected) if share > (best[0] if best else 0) else best
        if best:
            return best[1]
        raise UncheckableError(f"the model cannot be checked on any of the random inputs that were tried: {cause}")

    def expect(self, inputs: dict[str, Array]) -> Expectation:
        """The tolerance follows the narrowest float to which anything is rounded on the way."""
        rounds_to_half, drifts, constant = self._rounds_operands, self._rounds_operands, set[str]()

        def observe(visit: Visit) -> None:
            nonlocal rounds_to_half, drifts
            drifts |= quantises(visit.node) and any(value and value.varies for value in visit.outputs)
            constant.update(n for n, v in zip(visit.node.output, visit.outputs, strict=True) if v and not v.varies)
            if visit.node.op_type in ("Cast", "CastLike"):
                rounds_to_half |= any(value and value.half and value.varies for value in visit.outputs)

        outputs = self.outputs(inputs, observe=observe)
        expected = Expectation(inputs, outputs, HALF_TOLERANCE if rounds_to_half else TOLERANCE, frozenset(constant))
        if not drifts:
            return expected
        moved = list(islice(self._nudged(expected), _DRIFTS))
        return replace(
            expected, drifts={n: max((_drift(m[n], y) for m in moved), default=0) for n, y in outputs.items()}
        )

    def mismatch(self, expected: Expectation, results: Sequence[Array]) -> str | None:
        """Near a tie or after a cancellation, rounding decides a result. So the margins grow by as much as the outputs
        move when every node's result is nudged.

        One code that rounds the other way changes many after it, each time in other places. So where a model
        quantises, every element may move by a multiple of the most that any did.
        """
        wanted = expected.outputs
        tolerances = {name: HALF_TOLERANCE if y.itemsize == 2 else expected.tolerance for name, y in wanted.items()}
        allowed = {name: margins(y, tolerances[name]) for name, y in wanted.items()}
        spread, nudged = (
            {name: np.array((expected.drifts or {}).get(name, 0.0)) for name in wanted},
            self._nudged(expected),
        )
        for (name, y), result in zip(wanted.items(), results, strict=True):
            while difference := first_difference(name, result, y, allowed[name] + spread[name]):
                if (moved := next(nudged, None)) is None:
                    return self._explained(expected, name, difference, tolerances[name])
                for key, value in wanted.items():
                    drift = _drift(moved[key], value) if expected.drifts else 0
                    spread[key] = np.maximum(spread[key], np.maximum(gap(moved[key], value), drift))
        return None

    def _nudged(self, expected: Expectation) -> Iterator[dict[str, Array]]:
        for seed, size in _NUDGES:
            try:
                yield self.outputs(
                    expected.inputs, _noise(seed, size * (_NUDGE_IN_16_BITS if self._rounds_operands else _NUDGE))
                )
            except OracleError:  # an index that is computed from floats may have left its table
                continue

    def _explained(self, expected: Expectation, output: str, difference: str, tolerance: float) -> str:
        if node := first_divergence(self._oracle, self._feeds(expected.inputs), TOLERANCE):
            blame = f"the first node that diverges from ONNX Runtime is {node}"
        else:
            makers = (node_label(n, at) for at, n in enumerate(self._model.graph.node) if output in n.output)
            blame = (
                "each node agrees with ONNX Runtime when it is alone, so the fault came in as they were fused and "
                f"linked, and first shows at {next(makers, 'a copy')}"
            )
        rule = f"A float's tolerance is {tolerance:g} of its size plus its tensor's root mean square"
        return f"{blame}. In the result, {difference}. {rule}. {_NEXT_STEPS}"

    def _draws(self) -> Iterator[dict[str, Array]]:
        rng = np.random.default_rng(0)

        def drawn(name: str, dtype: DType, shape: tuple[int, ...], draw_floats: _Draw, integer: int | None) -> Array:
            if dtype.is_float:
                return draw_floats(rng, shape)
            if integer != 0 and (rows := self._rows_indexed_by(name)):
                return rng.integers(0, min(rows, dtype.limits[1]), shape)
            if integer is not None:
                return np.full(shape, integer)
            if dtype.bits == 8 and dtype.is_integer:
                return rng.integers(*dtype.limits, shape, endpoint=True)
            return np.asarray(rng.random(shape) < 0.75)  # most likely a mask

        kinds = {dtype.is_float for dtype, _ in self._types.values()}
        integers = [None, 1, 0] if False in kinds else [None]  # random, or all alike
        for integer, draw_floats in product(integers, _FLOAT_DRAWS if True in kinds else _FLOAT_DRAWS[:1]):
            arrays = {
                name: np.asarray(drawn(name, dtype, shape, draw_floats, integer)).astype(dtype.numpy_name)
                for name, (dtype, shape) in self._types.items()
            }
            yield {name: as_passed(array) for name, array in self._feeds(arrays).items()}  # within a type of 4 bits

    def _rows_indexed_by(self, name: str) -> int | None:
        tables, carriers, rows = {t.name: t.dims for t in self._model.graph.initializer}, {name}, list[int]()
        for node in self._model.graph.node:
            if node.op_type in _MOVING and node.input[0] in carriers:
                carriers.update(node.output)
            elif node.op_type == "DequantizeLinear" and node.input[0] in tables:
                tables[node.output[0]] = tables[node.input[0]]
            elif node.op_type == "EmbedLayerNormalization":
                pairs = (
                    zip(node.input[:2], node.input[2:5:2], strict=False),
                    zip(node.input[8:], node.input[3:], strict=False),
                )
                rows += (tables[table][0] for ids, table in chain(*pairs) if ids in carriers and table in tables)
            elif node.op_type == "Gather" and node.input[1] in carriers and node.input[0] in tables:
                rows.append(tables[node.input[0]][next((a.i for a in node.attribute if a.name == "axis"), 0)])
        return min(rows, default=None)


def _drift(moved: Array, wanted: Array) -> float:
    gaps = gap(moved, wanted)
    return _DRIFT_MARGIN * float(gaps[np.isfinite(gaps)].max(initial=0))


def _noise(seed: int, size: float) -> Noise:
    rng = np.random.default_rng(seed)
    return lambda shape: size * rng.standard_normal(shape, np.float32)
