"""Scatters at constant indices, which is how exporters write `y[..., 1:3] = …`. Each element looks up its updates."""

from collections.abc import Callable
from functools import reduce
from math import prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.layouts import inherited_order
from compiler.onnx.node import Node, Unsupported, translates
from compiler.onnx.operators.gathers import require_inside
from compiler.onnx.operators.views import quotient, remainder, reshaped
from compiler.onnx.terms import Array, Kind, Tensor, Term, constant, define, fold, formula, literal

_LARGEST_TABLE = 1 << 26  # elements
# How an element takes in an update, and the reducer that merges several updates first.
_REDUCTIONS = {
    "none": ("{1}", ""),
    "add": ("{0} + {1}", "sum"),
    "mul": ("{0} * {1}", "prod"),
    "max": ("max({0}, {1})", "max"),
    "min": ("min({0}, {1})", "min"),
}

Lookup = Callable[[list[Index]], tuple[Term, Term]]  # whether an element is updated, and with what


@translates("ScatterND", "ScatterElements")
def _scatter(node: Node) -> Tensor:
    node.require("reduction", *_REDUCTIONS)
    x, indices, updates = node[0], node.known(1), node[2]
    assert indices is not None
    if not updates.size:
        return x
    if node.op == "ScatterND":
        targets = indices.reshape(-1, indices.shape[-1]).T.astype(np.int64)
    else:
        targets = np.indices(indices.shape).reshape(x.rank, -1)
        targets[node.axis()] = indices.reshape(-1)
    depth, (template, reducer) = len(targets), _REDUCTIONS[node.attributes.get("reduction", "none")]
    for along, extent in zip(targets, x.shape, strict=False):
        require_inside(along, extent)
        along %= extent
    updates = reshaped(updates, (targets.shape[1], *x.shape[depth:]))
    lookup = _from_slices(targets, updates) or _from_table(targets, updates, x.shape[:depth], reducer)

    def element(i: list[Index]) -> Term:
        is_updated, update = lookup(i)
        return formula(f"({template}) if {{2}} else {{0}}", x.at(i), update, is_updated)

    return define(Kind.pointwise, x.dtype, x.shape, element, inherited_order([x], x.shape))


def _from_slices(targets: Array, updates: Tensor) -> Lookup | None:
    """If the targets are evenly spaced along each axis, and in order, arithmetic finds an element's update."""
    used = [np.unique(along).tolist() for along in targets]
    slices = [range(places[0], places[-1] + 1, (places[:2][-1] - places[0]) or 1) for places in used]
    lengths = [len(each) for each in slices]
    if prod(lengths) != targets.shape[1]:
        return None
    if not np.array_equal(targets, np.reshape(np.meshgrid(*slices, indexing="ij"), targets.shape)):
        return None
    block = reshaped(updates, (*lengths, *updates.shape[1:]))

    def lookup(i: list[Index]) -> tuple[Term, Term]:
        pairs = list(zip(slices, i, strict=False))
        tests = [formula("{0} <= {1} < {2}", each.start, k, each.stop) for each, k in pairs]
        tests += [formula("{0} == 0", remainder(k - each.start, each.step)) for each, k in pairs if each.step > 1]
        update = block.at([*(quotient(k - each.start, each.step) for each, k in pairs), *i[len(slices) :]])
        return reduce(lambda a, b: formula("{0} and {1}", a, b), tests), update

    return lookup


def _from_table(targets: Array, updates: Tensor, shape: tuple[int, ...], reducer: str) -> Lookup:
    """A constant lists each element's updates, and then -1. Without a reducer, the last one holds."""
    flat = np.ravel_multi_index(tuple(targets), shape)
    order = np.argsort(flat, kind="stable")
    repeats = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order]) if reducer else np.zeros_like(flat)
    width = int(repeats.max()) + 1
    if prod(shape) * width > _LARGEST_TABLE:
        raise Unsupported(f"its irregular indices need a table past the limit of {_LARGEST_TABLE:,} elements")
    rows = np.full((prod(shape), width), -1)
    rows[flat[order], repeats] = order
    table = constant(rows.reshape(*shape, width), DType.i32)

    def lookup(i: list[Index]) -> tuple[Term, Term]:
        outer, inner = i[: len(shape)], i[len(shape) :]
        first = table.at([*outer, Index()])
        update = updates.at([first, *inner])
        # Taking the first update again changes no maximum or minimum.
        neutral = {"sum": literal(0, updates.dtype), "prod": literal(1, updates.dtype)}.get(reducer, update)

        def term(r: list[Index]) -> Term:
            row = table.at([*outer, *r])
            return formula("{0} if {1} >= 0 else {2}", updates.at([row, *inner]), row, neutral)

        return formula("{0} >= 0", first), fold(reducer, [width], term) if width > 1 else update

    return lookup
