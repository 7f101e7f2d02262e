"""Reductions along axes."""

from collections.abc import Sequence
from functools import partial
from operator import sub
from typing import Any

from compiler.aten.table import Result, axes_of, axis_of, promoted, translates
from compiler.graph import Tensor
from compiler.graph.operators import normalisations, reductions
from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.operators.reductions import LARGEST, MEAN, PRODUCT, SMALLEST, TOTAL, Statistic, reduce
from compiler.graph.operators.views import reshape
from compiler.ir.dtypes import DType
from compiler.ir.reducers import SUM
from compiler.ir.sizes import larger

Dims = Sequence[int] | int | None


def _along(statistic: Statistic, result: Result, x: Tensor, dims: Dims = None, *_: object) -> Tensor:
    return reshape(reduce(promoted(x, result.dtype), statistic, axes_of(x, dims)), result.shape)


def _over_all(statistic: Statistic, result: Result, x: Tensor, *_: object) -> Tensor:
    return _along(statistic, result, x)


for _statistic, _with_axes, _without in (
    (TOTAL, "sum.dim_IntList", "sum"),
    (MEAN, "mean.dim", "mean"),
    (PRODUCT, "prod.dim_int", "prod"),
    (LARGEST, "amax", "max"),
    (SMALLEST, "amin", "min"),
):
    translates(_with_axes)(partial(_along, _statistic))
    translates(_without)(partial(_over_all, _statistic))


@translates("any any.dim any.dims")
def _any(result: Result, x: Tensor, dims: Dims = None, *_: object) -> Tensor:
    truths = cast(x, DType.bool)
    return cast(truths if dims == [] else _along(LARGEST, Result(DType.bool, result.shape), truths, dims), result.dtype)


def _position(is_largest: bool, result: Result, x: Tensor, dim: int | None, _: bool) -> Tensor:
    axis, x = (0, reshape(x, [x.size])) if dim is None or not x.rank else (axis_of(x, dim), x)
    return reshape(reductions.position_of_extreme(x, axis, is_largest, False, True), result.shape)


def _extreme(is_largest: bool, result: Result, x: Tensor, dim: int, keeps: bool) -> list[Tensor]:
    return [_along(LARGEST if is_largest else SMALLEST, result, x, dim), _position(is_largest, result, x, dim, keeps)]


for _is_largest, _name in ((True, "max"), (False, "min")):
    translates(f"arg{_name}")(partial(_position, _is_largest))
    translates(f"{_name}.dim")(partial(_extreme, _is_largest))


@translates("var_mean.correction")
def _variance_and_mean(result: Result, x: Tensor, dims: Dims, correction: float | None, _: bool) -> list[Tensor]:
    lost: Any = 1 if correction is None else int(correction) if correction == int(correction) else correction
    mean = reduce(x, MEAN, axes_of(x, dims))
    spread = Statistic(SUM, lambda value: value**2, lambda total, count: total / larger(count - lost, 0))
    return [reshape(each, result.shape) for each in (reduce(pointwise(sub, x, mean), spread, axes_of(x, dims)), mean)]


translates("var.correction")(lambda *arguments: _variance_and_mean(*arguments)[0])


@translates("cumsum")
def _running_sum(result: Result, x: Tensor, dim: int, _: object) -> Tensor:
    return reductions.cumsum(promoted(x, result.dtype), axis_of(x, dim)) if x.rank else promoted(x, result.dtype)


translates("_softmax")(lambda _, x, dim, __: normalisations.softmax(x, axes_of(x, dim)))
translates("_log_softmax")(lambda _, x, dim, __: normalisations.softmax(x, axes_of(x, dim), is_logarithm=True))
