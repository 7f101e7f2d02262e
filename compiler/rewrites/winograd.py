"""Winograd's algorithm for a sum over two 3-wide, unit-stride windows and some channels.

    Z[n,h,w,k] = sum[r,s,c](pad(X[n,h+r-1,w+s-1,c], 0) * F[r,s,c,k])

becomes, for tiles of m × m outputs,

    Z.rows[n,th,tw,a,s,c]      the image's tile, transformed along its first window
    Z.input[n,th,tw,a,b,c]     and along its second
    Z.taps[a,s,c,k]            the weights, likewise
    Z.weights[a,b,c,k]
    Z.product[n,th,tw,a,b,k] = sum[c](Z.input[n,th,tw,a,b,c] * Z.weights[a,b,c,k])
    Z.columns[n,th,tw,i,b,k]   the product, transformed back along the first window
    Z.tiles[n,th,tw,i,j,k]     and along the second
    Z[n,h,w,k] = Z.tiles[n,h//m,w//m,h%m,w%m,k]

Each transform is a chain of selections on its small axis, which folds away once that axis is unrolled.
"""

from dataclasses import dataclass

from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Binary, Compare, Expr, Index, Reduce, Select, variables
from compiler.ir.reducers import SUM
from compiler.rewrites.products import Product, products
from compiler.rewrites.sums import SumSite, at, index
from compiler.rewrites.transforms import Algorithm, Term, Transform

TAPS = 3


@dataclass(frozen=True)
class _Window:
    """The image is read at `position + tap`, or at `position - tap` if it is flipped."""

    position: Axis
    tap: Axis
    flipped: bool

    def nth(self, number: Index) -> Index:
        """The tap that meets the window's `number`th element."""
        return -number + (TAPS - 1) if self.flipped else number


def winograd(algorithm: Algorithm, site: SumSite) -> Expr | None:
    if site.total.dtype is not DType.f32:
        return None
    for product in products(site.total.body, site.tensors, site.facts):
        windows = _windows(product, site)
        has_channels = len(site.total.axes) > 2
        # Without an axis that only the weights have, nothing shares the cost of transforming the image.
        has_filters = variables(product.weights) - variables(product.image) - {axis.name for axis in site.total.axes}
        if len(windows) >= 2 and has_channels and has_filters and product.conditions_are_padding(site.facts):
            return _build(algorithm, site, product, *windows[-2:])
    return None


def _windows(product: Product, site: SumSite) -> list[_Window]:
    indices, found = product.image.indices, []
    for place, subscript in enumerate(indices):
        elsewhere = set().union(*map(variables, indices[:place] + indices[place + 1 :]))
        if len(subscript.terms) != 2 or variables(subscript) & elsewhere:
            continue
        found += [
            _Window(position, tap, flipped=subscript.coefficient(tap.name) < 0)
            for position in site.stage.axes
            for tap in site.total.axes
            if subscript.coefficient(position.name) == abs(subscript.coefficient(tap.name)) == 1
            and tap.extent == TAPS
            and position.name not in variables(product.weights)
        ]
    return found


def _build(algorithm: Algorithm, site: SumSite, product: Product, first: _Window, second: _Window) -> Expr:
    m, span = algorithm.tile, algorithm.tile + TAPS - 1
    (h, r), (w, s) = (first.position, first.tap), (second.position, second.tap)
    in_image, in_weights = variables(product.image), variables(product.weights)
    batch = [axis for axis in site.stage.axes if axis.name in in_image and axis not in (h, w)]
    groups = [axis for axis in batch if axis.name in in_weights]
    filters = [axis for axis in site.stage.axes if axis.name in in_weights - in_image]
    channels = [axis for axis in site.total.axes if axis not in (r, s)]
    th, tw = site.axis("th", -(-h.extent // m)), site.axis("tw", -(-w.extent // m))
    a, b, i, j = site.axis("a", span), site.axis("b", span), site.axis("i", m), site.axis("j", m)
    column, tiles = Axis(s.name, span), [*batch, th, tw]

    def image(row: int) -> Expr:
        places = {h: index(th) * m + row, w: index(tw) * m + index(column)}
        places |= {r: first.nth(Index()), s: second.nth(Index())}
        indices = tuple(Index.of(at(subscript, places)) for subscript in product.image.indices)
        return product.image_at(indices, site.facts.over([th, tw, column]))

    def along(axis: Axis, source: Expr) -> list[Expr]:
        return [at(source, {axis: n}) for n in range(axis.extent)]

    rows = site.define(
        "rows", [*tiles, a, column, *channels], _select_output(a, algorithm.inputs, [*map(image, range(span))])
    )
    inputs = site.define("input", [*tiles, a, b, *channels], _select_output(b, algorithm.inputs, along(column, rows)))

    upright = at(product.weights, {r: first.nth(index(r)), s: second.nth(index(s))})
    inner = [*channels, *filters]
    taps = site.define("taps", [*groups, a, s, *inner], _select_output(a, algorithm.weights, along(r, upright)))
    weights = site.define("weights", [*groups, a, b, *inner], _select_output(b, algorithm.weights, along(s, taps)))

    total = site.define("product", [*tiles, a, b, *filters], Reduce(SUM, (*channels,), Binary("*", inputs, weights)))
    columns = site.define("columns", [*tiles, i, b, *filters], _select_output(i, algorithm.outputs, along(a, total)))
    result = site.define("tiles", [*tiles, i, j, *filters], _select_output(j, algorithm.outputs, along(b, columns)))
    facts = site.facts
    quotients = {th: facts.floordiv(index(h), m), tw: facts.floordiv(index(w), m)}
    return at(result, {**quotients, i: facts.mod(index(h), m), j: facts.mod(index(w), m)})


def _select_output(axis: Axis, transform: Transform, values: list[Expr]) -> Expr:
    """`out[0] if axis == 0 else out[1] if axis == 1 else …`, where `out` is the transform of `values`."""
    *earlier, chosen = [term.expr for term in transform([Term(value) for value in values])]
    for number, value in reversed(list(enumerate(earlier))):
        chosen = Select(Compare("==", index(axis), Index.of(number)), value, chosen)
    return chosen
