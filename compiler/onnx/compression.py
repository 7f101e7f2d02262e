"""Stores a model's large constant matrices in fewer bits."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np
from ml_dtypes import bfloat16
from onnx import GraphProto, NodeProto, TensorProto

from compiler.graph import Tensor, constant
from compiler.graph.operators.quantisation import Grid, dequantise
from compiler.graph.tensors import define
from compiler.ir.dtypes import DType
from compiler.model_options import ModelOptions, WeightForm
from compiler.network import Array
from compiler.onnx.weights import OnnxModel

LARGE = 1 << 14  # elements
BLOCK = 32  # 4-bit weights that share a scale
_FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
_AT_ONCE = 1 << 16  # elements, which stay in the cache
# A block's weight of greatest magnitude is put at each of these codes in turn, and the closest fit is kept.
_EXTREME_CODES = -8, -7, -7.5, -8.5, -9


@dataclass(frozen=True)
class Compressed:
    """A matrix whose element is `code * scale`. Along `axis`, which products sum over, `block` codes share a scale."""

    codes: Array
    scales: Array | None = None
    axis: int = 0
    block: int = 0  # or all of them

    def tensor(self) -> Tensor:
        if self.scales is None:
            narrow = constant(self.codes, DType.bf16)
            return define(DType.f32, narrow.shape, lambda i: narrow.at(i).cast(DType.f32))
        codes, zero = constant(self.codes, DType.i8), constant(0, DType.i8)
        if self.block:
            return dequantise(codes, Grid(constant(self.scales, DType.bf16), zero, self.axis, self.block), bits=4)
        return dequantise(codes, Grid(constant(self.scales.ravel(), DType.f32), zero, 1 - self.axis))

    def values(self) -> Array:
        if self.scales is None:
            return self.codes.astype(np.float32)
        scales = self.scales.astype(np.float32).repeat(self.block or 1, self.axis)
        return np.asarray(self.codes * scales[: self.codes.shape[0], : self.codes.shape[1]])


@dataclass(frozen=True)
class CompressedModel(OnnxModel):
    """`array` gives the weights as they are after rounding."""

    form: WeightForm = "bf16"
    summed_axes: dict[str, int] = field(default_factory=dict)  # of the matrices to compress
    _made: dict[str, Compressed | None] = field(default_factory=dict, repr=False)

    def compressed(self, tensor: TensorProto) -> Compressed | None:
        if tensor.name in self.summed_axes and tensor.name not in self._made:
            self._made[tensor.name] = compress(super().array(tensor), self.summed_axes[tensor.name], self.form)
        return self._made.get(tensor.name)

    def array(self, tensor: TensorProto) -> Array:
        found = self.compressed(tensor)
        return super().array(tensor) if found is None else found.values()


def with_small_weights(model: OnnxModel, options: ModelOptions, made: dict[str, Compressed | None]) -> OnnxModel:
    """`made` keeps each matrix once it has been compressed."""
    if not options.weights:
        return model
    graph = model.proto.graph
    types = _FLOATS[:1] if options.weights == "bf16" else _FLOATS
    large = {t.name for t in graph.initializer if len(t.dims) == 2 and t.data_type in types and prod(t.dims) >= LARGE}
    large -= {output.name for output in graph.output}
    axes = {name: axis for node in _nodes(graph) for name, axis in _summed_axes(node) if name in large}
    return CompressedModel(model.proto, model.files, options.weights, axes, made)


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _summed_axes(node: NodeProto) -> list[tuple[str, int]]:
    """A table of embeddings, or a matrix that is transposed for a product, gets its scales by row."""
    flags = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type in ("MatMul", "Gemm", "FusedMatMul", "FusedGemm"):
        return list(zip(node.input, (1 - flags.get("transA", 0), flags.get("transB", 0)), strict=False))
    return [(node.input[0], 1)] if node.op_type in ("Gather", "Transpose") else []


def compress(matrix: Array, axis: int, form: WeightForm) -> Compressed | None:
    """A matrix with an element that is not finite, as a mask may have, is left as it is."""
    if form == "bf16":
        narrow = matrix.astype(bfloat16)
        return Compressed(narrow) if np.isfinite(narrow).all() else None
    rows = matrix if axis else matrix.T
    step = max(_AT_ONCE // rows.shape[1], 16)
    parts = []
    for start in range(0, len(rows), step):
        if not np.abs(some := np.ascontiguousarray(rows[start : start + step], np.float32)).max() < 1e18:
            return None
        parts.append(_in_8_bits(some) if form == "int8" else _in_4_bits(some))
    codes, scales = (np.concatenate(each) if axis else np.concatenate(each).T for each in zip(*parts, strict=True))
    return Compressed(codes, scales, axis, BLOCK if form == "int4" else 0)


def _in_8_bits(rows: Array) -> tuple[Array, Array]:
    scales = np.abs(rows).max(1, keepdims=True) / 127
    return np.rint(rows / np.where(scales, scales, 1)).clip(-127, 127).astype(np.int8), scales


def _in_4_bits(rows: Array) -> tuple[Array, Array]:
    """Each block is a column here, so that NumPy works along long rows."""
    blocks = np.pad(rows, [(0, 0), (0, -rows.shape[1] % BLOCK)]).reshape(-1, BLOCK).T.copy()
    low, high = blocks.min(0), blocks.max(0)
    extremes = np.where(high > -low, high, low)

    def codes_for(scales: Array) -> Array:
        steps = np.rint(blocks / np.where(scales, scales, 1))
        return np.asarray(steps.clip(-8, 7, out=steps))

    best, explained = np.zeros_like(extremes), np.zeros_like(extremes)
    for code in _EXTREME_CODES:
        codes = codes_for(extremes / code)
        overlap = np.einsum("kb,kb->b", codes, blocks)
        scales = overlap / np.einsum("kb,kb->b", codes, codes).clip(1)  # by least squares
        best, explained = np.where(scales * overlap > explained, scales, best), np.maximum(scales * overlap, explained)
    scales = best.astype(bfloat16)
    codes = codes_for(scales.astype(np.float32)).astype(np.int8).T.reshape(len(rows), -1)
    return codes[:, : rows.shape[1]], scales.reshape(len(rows), -1)
