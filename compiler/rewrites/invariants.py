"""A reduction that does not depend on all of its stage's axes, made into a stage of its own.

Y[i, j] = X[i, j] / sum[k](X[i, k])       becomes       Y_sum[i] = sum[k](X[i, k]);  Y[i, j] = X[i, j] / Y_sum[i]
"""

from compiler.ir.expr import Expr, variables
from compiler.ir.facts import Facts
from compiler.ir.sizes import capacity
from compiler.rewrites.sums import SumSite
from compiler.simplify import reads_stay_inside


def invariant_reduction(site: SumSite) -> Expr | None:
    total, used = site.total, variables(site.total)
    axes = tuple(axis for axis in site.stage.axes if axis.name in used)
    if all(axis in axes or capacity(axis.extent) == 1 for axis in site.stage.axes):
        return None
    is_safe = reads_stay_inside(total.body, Facts().over(axes + total.axes), site.tensors)
    return site.define(total.reducer.name, axes, total, separator="_") if is_safe else None
