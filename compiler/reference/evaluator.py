"""Evaluates a program stage by stage and block by block."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Axis,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Pad,
    Quotient,
    Read,
    Reduce,
    Remainder,
    Select,
    Unary,
    accesses,
    walk,
)
from compiler.ir.guards import sparsity
from compiler.ir.program import Compute, ExternCall, Program
from compiler.reference import elementwise, reductions
from compiler.reference.blocks import ELEMENTWISE_BLOCK, PRODUCT_BLOCK, Block, span_of, spans_in, split_product
from compiler.reference.estimate import (
    NO_ERROR,
    Array,
    Estimate,
    distance,
    estimate,
    numpy_type,
    unknown_where,
    working_type,
)
from compiler.reference.externs import call_extern
from compiler.reference.recurrences import run_recurrence
from compiler.reference.slabs import Slabs, in_slabs
from compiler.reference.sparse import FEWEST_TERMS, reduce_sparsely


class Evaluator:
    """`extra_roundings` widens float sums over several axes: see `reductions.Sum.finish`."""

    def __init__(self, program: Program, inputs: Sequence[Array], extra_roundings: float = 0) -> None:
        self._program, self._extra_roundings = program, extra_roundings
        self._tensors: dict[str, Estimate] = {}
        self._products: set[str] = set()  # the stages that would bring a product into a sum, if they were inlined
        self._gathers = self._gathers_inside = 0.0
        for tensor, array in zip(program.inputs, inputs, strict=True):
            if np.shape(array) != tensor.shape:
                raise ValueError(f"{tensor.name} has shape {np.shape(array)}, not {tensor.shape}")
            self._tensors[tensor.name] = Estimate(np.asarray(array, numpy_type(tensor.dtype), order="C"))

    @property
    def gathers_in_range(self) -> float:
        """Roughly the share of gathered indices that needed no clamping."""
        return min(self._gathers_inside / self._gathers, 1) if self._gathers else 1

    def run(self) -> tuple[Estimate, ...]:
        """The outputs, in their declared types."""
        with np.errstate(all="ignore"):
            for part in in_slabs(self._program):
                match part:
                    case list():
                        self._recur(part)
                    case Slabs():
                        part.run(self._tensors, self._compute)
                    case Compute():
                        self._tensors[part.tensor.name] = self._compute(part)
                    case _:
                        self._call(part)
        return tuple(self._tensors[name] for name in self._program.outputs)

    def _call(self, call: ExternCall) -> None:
        if any(tensor.size for tensor in call.outputs):
            results = call_extern(call, [self._tensors[name] for name in call.inputs])
        else:
            results = [Estimate(np.empty(tensor.shape, numpy_type(tensor.dtype))) for tensor in call.outputs]
        self._tensors.update(zip((tensor.name for tensor in call.outputs), results, strict=True))

    def _compute(self, stage: Compute) -> Estimate:
        """To save memory, values are stored in the stage's own type, and an array of errors only if there are any."""
        if self._has_product(stage.body):
            self._products.add(stage.tensor.name)
        return self._over(stage.axes, stage.body, numpy_type(stage.tensor.dtype))

    def _recur(self, stages: list[Compute]) -> None:
        self._products.update(stage.tensor.name for stage in stages if self._has_product(stage.body))
        run_recurrence(stages, self._tensors, self._unrounded)
        for stage in stages:
            whole = Read(stage.tensor.name, tuple(Index.of(axis.name) for axis in stage.axes), stage.tensor.dtype)
            self._tensors[whole.tensor] = self._over(stage.axes, whole, numpy_type(whole.dtype))

    def _unrounded(self, axes: tuple[Axis, ...], expr: Expr, tables: Mapping[str, Array] | None = None) -> Estimate:
        self._tensors.update({name: Estimate(array) for name, array in (tables or {}).items()})
        return self._over(axes, expr, working_type(expr.dtype))

    def _over(self, axes: tuple[Axis, ...], expr: Expr, kind: Array) -> Estimate:
        values: Array = np.empty([axis.extent for axis in axes], kind)
        errors: Array = NO_ERROR
        if not values.size:
            return Estimate(values)
        known, expr = len(self._tensors), self._with_sparse_parts_stored(expr, axes)
        for block in Block().cut(axes, *spans_in(expr, axes)):
            place = (*(slice(steps.start, steps.stop) for steps in block.ranges.values()), ...)
            result = self._evaluate(expr, block)
            values[place] = result.value
            if not result.exact:
                if errors is NO_ERROR:
                    errors = np.zeros(values.shape, np.float64 if values.itemsize == 8 else np.float32)
                is_rounded = values.dtype != result.value.dtype
                moved = distance(values[place].astype(result.value.dtype), result.value) if is_rounded else 0
                errors[place] = result.error + moved
        while len(self._tensors) > known:
            self._tensors.popitem()
        return Estimate(values, errors)

    def _with_sparse_parts_stored(self, expr: Expr, scope: tuple[Axis, ...]) -> Expr:
        """Each large scatter or segment is worked out whole, since every block of it would look at all the terms."""
        inner = (*scope, *expr.axes) if isinstance(expr, Reduce) else scope
        if not any(isinstance(node, Reduce) for node in walk(expr)) or not all(axis.extent for axis in inner):
            return expr
        expr = expr.map(lambda child: self._with_sparse_parts_stored(child, inner))
        if not isinstance(expr, Reduce) or not (found := sparsity(expr.reducer, expr.body, inner)):
            return expr
        axes = tuple(axis for axis in scope if axis in span_of(expr, scope))
        if prod(axis.extent for axis in axes + expr.axes) < FEWEST_TERMS:
            return expr
        result = reduce_sparsely(expr, axes, found, self._unrounded)
        read = Read(f"'sparse{len(self._tensors)}", tuple(Index.of(axis.name) for axis in axes), expr.dtype)
        self._tensors[read.tensor] = result
        return read

    def _evaluate(self, expr: Expr, block: Block) -> Estimate:
        match expr:
            case Const(value, dtype):
                return Estimate(np.array(value, working_type(dtype)))
            case Index():
                return self._index(expr, block)
            case Read():
                return self._view(expr, block) or self._gather(expr, block)[0]
            case Pad():
                found, inside = self._gather(expr, block)
                found = elementwise.convert(found, expr.type, expr.dtype)
                return elementwise.select(inside, found, self._evaluate(expr.fill, block))
            case Reduce():
                return self._reduce(expr, block)
        operands = [self._evaluate(child, block) for child in expr.children()]
        match expr:
            case Cast(source, dtype):
                return elementwise.convert(operands[0], source.dtype, dtype)
            case Unary(op):
                return elementwise.unary(op, operands[0], expr.dtype)
            case Binary(op):
                return elementwise.binary(op, operands[0], operands[1], expr.dtype)
            case Compare(op):
                return elementwise.compare(op, *operands)
            case Select():
                return elementwise.select(*operands)
        raise TypeError(f"a program cannot hold {type(expr).__name__}")

    def _index(self, index: Index, block: Block) -> Estimate:
        total = Estimate(np.array(index.offset, np.int64))
        for atom, factor in index.terms:
            match atom:
                case Opaque(value):
                    term = self._evaluate(value, block)
                case Quotient(value, divisor) | Remainder(value, divisor):
                    op = "//" if isinstance(atom, Quotient) else "%"
                    term = elementwise.binary(op, self._index(value, block), Estimate(np.int64(divisor)), DType.i64)
                case _:
                    term = Estimate(block.variable(atom))
            error = total.error if term.exact else total.error + term.error * abs(factor)
            total = Estimate(np.add(total.value, np.multiply(term.value, factor)), error)
        return total

    def _view(self, read: Read, block: Block) -> Estimate | None:
        """A read whose indices are linear, and inside the tensor all over the block, needs no array of indices."""
        stored = self._tensors[read.tensor]
        shape, steps, first = [1] * len(block.ranges), [0] * len(block.ranges), 0
        for axis, index in enumerate(read.indices):
            stride = prod(stored.value.shape[axis + 1 :])
            start = low = high = index.offset
            for atom, factor in index.terms:
                if not isinstance(atom, str):
                    return None
                position, values = block.find(atom)
                ends = factor * values[0], factor * values[-1]
                start, low, high = start + ends[0], low + min(ends), high + max(ends)
                shape[position] = len(values)
                steps[position] += factor * stride if len(values) > 1 else 0
            if low < 0 or high >= stored.value.shape[axis]:
                return None
            first += start * stride

        def view(array: Array) -> Array:
            bits = array.reshape(-1)[first:].view(f"u{array.itemsize}")  # as_strided does not know bfloat16
            return as_strided(bits, shape, [step * array.itemsize for step in steps]).view(array.dtype)

        value = view(stored.value).astype(working_type(read.type))
        return Estimate(value) if stored.exact else estimate(value, view(stored.error).astype(np.float64))

    def _gather(self, read: Read | Pad, block: Block) -> tuple[Estimate, Estimate]:
        """Gives the elements at the clamped indices, and whether each was inside. An unchosen branch may be outside."""
        stored = self._tensors[read.tensor]
        if not stored.value.size:
            return Estimate(np.zeros((), working_type(read.type))), Estimate(np.False_)
        offsets, inside, doubt = [np.int64(0)], np.True_, np.False_
        for axis, (expr, size) in enumerate(zip(read.indices, stored.value.shape, strict=True)):
            index = self._index(expr, block)
            clamped = np.clip(index.value, 0, size - 1)
            offsets.append(clamped * prod(stored.value.shape[axis + 1 :]))
            if isinstance(read, Pad) and np.any(clamped != index.value):
                inside = inside & (clamped == index.value)
            doubt = doubt if index.exact else doubt | (index.error > 0)
            if size > 2 and accesses(expr):
                self._gathers += clamped.size * (size - 2) / size
                self._gathers_inside += np.count_nonzero((clamped > 0) & (clamped < size - 1))
        offset = reduce(operator.add, sorted(offsets, key=np.size))
        value = stored.value.take(offset).astype(working_type(read.type))
        found = Estimate(value) if stored.exact else estimate(value, stored.error.take(offset).astype(np.float64))
        return unknown_where(doubt, found), estimate(inside, doubt.astype(np.float64))

    def _reduce(self, node: Reduce, block: Block) -> Estimate:
        rank, count, dtype = len(node.axes), prod(axis.extent for axis in node.axes), node.body.dtype
        if not count:
            return Estimate(np.array(node.reducer.name == "prod", working_type(node.dtype)))
        match node.reducer.name:
            case "sum":
                sums = (reductions.sum_terms(part, rank) for part in self._parts(node, block))
                total = self._sum_products(node, block, count) or reduce(operator.add, sums)
                is_sparse = sparsity(node.reducer, node.body, (*block.ranges, *node.axes))
                most = None if is_sparse else reductions.blocked_roundings(count, self._has_product(node))
                return total.finish(count, dtype, self._extra_roundings if rank > 1 else 0, most)
            case "prod":
                return reductions.product(self._parts(node, block), rank, count, dtype)
            case "max" | "min":
                return reductions.extreme(self._parts(node, block), rank, node.reducer.name == "max")
        return reductions.position(lambda: self._parts(node, block), node.reducer.name == "argmax")

    def _has_product(self, expr: Expr) -> bool:
        """Whether it multiplies two different values that come from tensors, itself or in a stage that it reads."""
        products = (node for node in walk(expr) if isinstance(node, Binary) and node.op == "*" and node.a != node.b)
        return any(accesses(node.a) and accesses(node.b) for node in products) or any(
            read.tensor in self._products for read in accesses(expr)
        )

    def _parts(self, node: Reduce, block: Block) -> Iterator[Estimate]:
        spans, limit = spans_in(node.body, (*node.axes, *block.ranges))
        spans[0] |= set(node.axes)
        for inner in block.cut(node.axes, spans, max(limit, ELEMENTWISE_BLOCK)):
            lengths = inner.shape[: len(node.axes)] + (1,) * len(block.ranges)
            yield _spread(self._evaluate(node.body, inner), lengths)

    def _sum_products(self, node: Reduce, block: Block, count: int) -> reductions.Sum | None:
        scope = (*node.axes, *block.ranges)
        halves = split_product(node, scope)
        if halves is None:
            return None
        spans = [span_of(node, scope), *(span for half in halves for span in spans_in(half, scope)[0])]
        total = None
        for inner in block.cut(node.axes, spans, PRODUCT_BLOCK):
            a, b = (_spread(self._evaluate(half, inner), (1,) * len(scope)) for half in halves)
            part = reductions.sum_products(a, b, inner.shape[: len(node.axes)], count, node.dtype)
            if part is None:
                return None
            total = part if total is None else total + part
        return total


def _spread(x: Estimate, at_least: tuple[int, ...]) -> Estimate:
    shape = np.broadcast_shapes(np.shape(x.value), np.shape(x.error), at_least)
    return Estimate(np.broadcast_to(x.value, shape), x.error if x.exact else np.broadcast_to(x.error, shape))
