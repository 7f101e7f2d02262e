"""A reduction over a sliding window, whose neighbouring results share their rows.

    Y[y, x] = max[r, s](X[y + r, x + s])
becomes
    Y_rows[u, x] = max[s](X[u, x + s]);  Y[y, x] = max[r](Y_rows[y + r, x])

An R × S window then costs R + S terms. Only the order of the terms changes.
"""

from dataclasses import replace
from itertools import product

from compiler.ir.expr import Axis, Expr, variables
from compiler.ir.facts import Facts
from compiler.ir.sizes import capacity, varies
from compiler.rewrites.sums import SumSite, at, index
from compiler.simplify import reads_stay_inside


def shared_rows(site: SumSite) -> Expr | None:
    total, used = site.total, variables(site.total.body)
    windows = [axis for axis in total.axes if capacity(axis.extent) > 1]
    places = [axis for axis in site.stage.axes if axis.name in used]
    for window, place, sign in product(windows, places, (1, -1)) if len(windows) > 1 else ():
        slid = index(place) + index(window) * sign
        if varies(window.extent) or at(total.body, {place: slid, window: 0}) != total.body:
            continue
        first = min(sign * (window.extent - 1), 0)  # the lowest value of `slid`
        row = Axis(place.name, place.extent + window.extent - 1)
        axes, others = [row if a == place else a for a in places], tuple(a for a in total.axes if a != window)
        term = at(total.body, {place: index(place) + first, window: 0})
        if reads_stay_inside(term, Facts().over((*axes, *others)), site.tensors):
            rows = site.define("rows", axes, replace(total, axes=others, body=term), separator="_")
            return replace(total, axes=(window,), body=at(rows, {place: slid - first}))
    return None
