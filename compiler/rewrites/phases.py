"""A strided transposed convolution as ordinary convolutions, one for each phase of the stride.

    Z[h,k] = sum[r,c](pad(X[(h+P-r)//T,c], 0) * F[r,c,k] if (h+P-r) % T == 0 else 0)

Only every Tth tap meets an output, and which ones do depends on `h % T` alone. So, in each strided dimension,

    Z.weights[ph,ro,c,k] = F[ro*T + (ph+P)%T,c,k], or 0 past the last tap
    Z.phases[ph,ho,k] = sum[ro,c](pad(X[ho - ro + (ph+P)//T,c], 0) * Z.weights[ph,ro,c,k])
    Z[h,k] = Z.phases[h%T,h//T,k]
"""

from dataclasses import dataclass, replace
from math import gcd

from compiler.ir.expr import (
    ZERO,
    Axis,
    Binary,
    Compare,
    Expr,
    Index,
    Reduce,
    Remainder,
    Select,
    all_of,
    constant,
    transform,
    variables,
)
from compiler.ir.facts import Condition, Facts
from compiler.ir.folding import value_of
from compiler.ir.reducers import SUM
from compiler.ir.sizes import varies
from compiler.rewrites.products import Product, products
from compiler.rewrites.sums import SumSite, at, index
from compiler.simplify import simplify_index


@dataclass(frozen=True)
class _Window:
    """One strided dimension. The image is read at `dividend // stride`, and only where that division is exact."""

    position: Axis
    tap: Axis
    step: int
    offset: int
    stride: int

    @property
    def dividend(self) -> Index:
        return index(self.position) + index(self.tap) * self.step + self.offset


def split_into_phases(site: SumSite) -> Expr | None:
    for product in products(site.total.body, site.tensors, site.facts):
        found = (_window(condition, site) for condition in product.conditions)
        windows = sorted({w for w in found if w}, key=lambda window: site.stage.axes.index(window.position))
        if windows and _is_transposed_convolution(product, windows, site):
            return _build(site, product, windows)
    return None


def _window(condition: Condition, site: SumSite) -> _Window | None:
    match condition:
        case (Compare("==", Index() as a, Index() as b), True) | (Compare("!=", Index() as a, Index() as b), False):
            match a - b:
                case Index(((Remainder(value, stride), _),), 0) if len(value.terms) == 2:
                    for position in site.stage.axes:
                        for tap in site.total.axes:
                            step = value.coefficient(tap.name)
                            if value.coefficient(position.name) == 1 and gcd(step, stride) == 1:
                                return _Window(position, tap, step, value.offset, stride)
    return None


def _is_transposed_convolution(product: Product, windows: list[_Window], site: SumSite) -> bool:
    """Whether the image is read only at the quotients, and the other conditions only keep that read inside."""
    positions, taps = {w.position.name for w in windows}, {w.tap.name for w in windows}
    if len(positions | taps) < 2 * len(windows) or positions & variables(product.weights):
        return False
    if varies(*(window.tap.extent for window in windows)):
        return False
    # From here on a position's name stands for its quotient, which makes every division exact.
    quotients = {w.position: index(w.position) * (w.stride + 1) - w.dividend for w in windows}
    facts = site.facts
    for window in windows:
        low, high = site.facts.bounds(window.dividend)
        facts = facts.within(window.position.name, low // window.stride, high // window.stride)
    indices = tuple(Index.of(_simplified(at(subscript, quotients))) for subscript in product.image.indices)
    conditions = tuple((_simplified(at(condition, quotients)), truth) for condition, truth in product.conditions)
    image = replace(product.image, indices=indices)
    return not variables(image) & taps and Product(image, product.weights, conditions).conditions_are_padding(facts)


def _build(site: SumSite, product: Product, windows: list[_Window]) -> Expr:
    phases = [site.axis(f"p{w.position.name}", w.stride) for w in windows]
    positions = [site.axis(f"{w.position.name}o", -(-w.position.extent // w.stride)) for w in windows]
    taps = [site.axis(f"{w.tap.name}o", -(-w.tap.extent // w.stride)) for w in windows]
    facts = site.facts.over(phases + positions + taps)
    in_weights: dict[Axis, Index] = {}
    in_image: dict[Axis, Index] = {}
    in_result: dict[Axis, Index] = {}
    tap_exists: list[Expr] = []
    for window, phase, position, tap in zip(windows, phases, positions, taps, strict=True):
        stride, start = window.stride, index(phase) + window.offset
        first_tap = _linear(facts.mod(start * -pow(window.step, -1, stride), stride), phase)
        shift = _linear(facts.floordiv(start + first_tap * window.step, stride), phase)
        in_weights[window.tap] = index(tap) * stride + first_tap
        if window.tap.extent % stride:
            tap_exists.append(Compare("<", index(tap) * stride + first_tap, Index.of(window.tap.extent)))
        quotient = index(position) + index(tap) * window.step + shift
        in_image |= {window.position: quotient * stride - window.offset, window.tap: ZERO}
        whole = index(window.position)
        in_result |= {phase: facts.mod(whole, stride), position: facts.floordiv(whole, stride)}

    weighted, used = variables(product.weights), variables(site.total.body)
    others = [axis for axis in site.stage.axes if axis.name in used and axis not in in_image]
    batch = [axis for axis in others if axis.name not in weighted]
    filters = [axis for axis in others if axis.name in weighted]
    channels = [axis for axis in site.total.axes if axis not in in_weights]

    weight = at(product.weights, in_weights)
    if tap_exists:
        weight = Select(all_of(tap_exists), weight, constant(0, weight.dtype))
    weights = site.define("weights", phases + taps + [c for c in channels if c.name in weighted] + filters, weight)
    image = product.image_at(tuple(Index.of(_simplified(at(i, in_image))) for i in product.image.indices), facts)
    total = Reduce(SUM, (*taps, *channels), Binary("*", image, weights))
    return at(site.define("phases", batch + phases + positions + filters, total), in_result)


def _linear(function: Index, phase: Axis) -> Index:
    """Write a function of the phase as `slope * phase + offset` if its values allow. For a stride of 2 they do."""
    if phase.extent > 64:
        return function
    values = [int(value_of(_simplified(at(function, {phase: n}))) or 0) for n in range(phase.extent)]
    slope = values[1] - values[0]
    is_straight = all(value == values[0] + slope * n for n, value in enumerate(values))
    return index(phase) * slope + values[0] if is_straight else function


def _simplified(expr: Expr) -> Expr:
    """Simplify each `//` and `%` again, since a substitution may have made it exact."""
    return transform(expr, lambda node: simplify_index(node, Facts()) if isinstance(node, Index) else node)
