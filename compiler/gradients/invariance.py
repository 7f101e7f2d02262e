"""Proves that a stage has no effect on the outputs, as the maximum that steadies a softmax has none.

Its gradient is then zero, and need not be worked out. To prove it, one element of the stage is moved by some `t`, and
each later value is followed. A value may stay as it is, gain `rate * t`, or be multiplied by `exp(rate * t)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isinf

from compiler.ir.expr import Binary, Cast, Const, Expr, Index, Pad, Read, Reduce, Select, Unary, substitute, variables
from compiler.ir.program import Compute, ExternCall
from compiler.ir.reducers import MAX, MIN, SUM


@dataclass(frozen=True)
class _Response:
    rate: float = 0
    is_factor: bool = False
    element: tuple[Index, ...] = ()  # of the stage that was moved

    def times(self, factor: float) -> "_Response":
        return replace(self, rate=self.rate * factor) if self.rate * factor else _STILL


class _Unknown(Exception):
    """The value responds in some other way."""


_STILL = _Response()

_Known = dict[str, tuple[Compute, _Response] | None]  # `None` for a tensor whose response is unknown


def cancels_out(moved: Compute, later: Sequence[Compute | ExternCall], outputs: Sequence[str]) -> bool:
    known: _Known = {moved.tensor.name: (moved, _Response(1, False, tuple(Index.of(a.name) for a in moved.axes)))}
    for stage in later:
        if stage.recurrence:
            return False
        if isinstance(stage, ExternCall):
            known |= {tensor.name: None for tensor in stage.outputs if known.keys() & set(stage.inputs)}
            continue
        try:
            if (response := _response(stage.body, known)) != _STILL:
                known[stage.tensor.name] = stage, response
        except _Unknown:
            known[stage.tensor.name] = None
    return known.keys().isdisjoint(outputs)


def _response(expr: Expr, known: _Known) -> _Response:
    parts = [_response(child, known) for child in expr.children()]
    if isinstance(expr, Read | Pad) and expr.tensor in known:
        if not (found := known[expr.tensor]) or isinstance(expr, Pad) or set(parts) - {_STILL}:
            raise _Unknown
        at = {axis.name: index for axis, index in zip(found[0].axes, expr.indices, strict=True)}
        return replace(found[1], element=tuple(Index.of(substitute(index, at)) for index in found[1].element))
    if set(parts) <= {_STILL}:
        return _STILL
    first, last = parts[0], parts[-1]
    match expr:
        case Cast(_, dtype) if dtype.is_float:
            return first
        case Unary("exp" | "log" as op) if first.is_factor == (op == "log"):
            return replace(first, is_factor=op == "exp")
        case Unary("neg"):
            return first if first.is_factor else first.times(-1)
        case Binary("+" | "-" | "max" | "min" as op) if first == last and (first.is_factor or op in ("max", "min")):
            return first
        case Binary("*", Const(factor), _) | Binary("*", _, Const(factor)) if not (first.is_factor or last.is_factor):
            return _combined(first, last, False).times(factor)
        case Binary("/", _, Const(divisor)) if divisor and not first.is_factor:
            return first.times(1 / divisor)
        case Binary("+" | "-" | "*" | "/" as op):
            return _combined(first, last.times(-1 if op in "-/" else 1), op in "*/")
        case Select(_, then, otherwise) if first == _STILL:
            if parts[1] == last or _absorbs(otherwise, parts[1]) or _absorbs(then, last):
                return last if parts[1] == _STILL else parts[1]
        case Reduce(reducer, axes) if reducer in (MAX, MIN) or (reducer == SUM and first.is_factor):
            if not any(axis.name in variables(index) for axis in axes for index in first.element):
                return first
    raise _Unknown


def _combined(a: _Response, b: _Response, is_factor: bool) -> _Response:
    """For a sum of two shifted values, or a product of two scaled ones."""
    moving = [each for each in (a, b) if each != _STILL]
    if any(each.is_factor != is_factor or each.element != moving[0].element for each in moving):
        raise _Unknown
    return replace(moving[0], rate=1).times(a.rate + b.rate)


def _absorbs(expr: Expr, response: _Response) -> bool:
    """Whether it is a constant that the response would leave as it is, as a mask's 0 or `-inf` is."""
    return isinstance(expr, Const) and (expr.value == 0 if response.is_factor else isinf(expr.value))
