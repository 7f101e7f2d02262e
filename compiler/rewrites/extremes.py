"""A sparse `max` or `min` whose other terms are a constant, made into one that can skip them.

    max[n](X[n] if ids[n] == v else 0)
becomes
    max(max[n](X[n] if ids[n] == v else -inf), 0 if sum[n](ids[n] == v) < N else -inf)
"""

from dataclasses import replace
from math import prod

from compiler.ir.expr import Compare, Expr, Index, Reduce, Select, variables
from compiler.ir.guards import sparsity
from compiler.ir.reducers import SUM
from compiler.rewrites.sums import SumSite
from compiler.simplify import reads_stay_inside


def sparse_extreme(site: SumSite) -> Expr | None:
    total = site.total
    found = sparsity(total.reducer, total.body, site.stage.axes + total.axes)
    if not found or found.term.otherwise == (identity := total.reducer.identity(total.dtype)[0]):
        return None
    if not reads_stay_inside(total.body, site.facts, site.tensors):
        return None
    term = found.term
    hits = replace(term, value=Index.of(1), otherwise=Index.of(0)).under(term.guards)
    axes = [axis for axis in site.stage.axes if axis.name in variables(hits)]
    count = site.define("hits", axes, Reduce(SUM, total.axes, hits), separator="_")
    skips = Compare("<", count, Index.of(prod(axis.extent for axis in total.axes)))
    kept = replace(total, body=replace(term, otherwise=identity).under(term.guards))
    return total.reducer.merge((kept,), (Select(skips, term.otherwise, identity),))[0]
