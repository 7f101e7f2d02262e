"""Signed 8-bit weights made unsigned, for machines whose fastest dot product takes no others.

sum(a * w)      becomes      sum(a * u8(w + 128)) - 128 * sum(a)
"""

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Const, Expr, Pad, Read, Reduce, variables
from compiler.ir.instructions import narrow_factors
from compiler.ir.reducers import SUM
from compiler.rewrites.products import is_movable
from compiler.rewrites.sums import SumSite, index

_OFFSET = Const(128, DType.i32)


def unsigned_weights(site: SumSite) -> Expr | None:
    factors = narrow_factors(site.total.body)
    if factors and is_movable(site.total.body, site.tensors, site.facts):
        for image, weights in (factors, factors[::-1]):
            is_image = isinstance(image, Read | Pad) and image.dtype is DType.u8
            if is_image and isinstance(weights, Read) and weights.dtype is DType.i8:
                return _offset(site, Cast(image, DType.i32), weights)
    return None


def _offset(site: SumSite, image: Expr, weights: Read) -> Expr | None:
    tensor = site.tensors[weights.tensor]
    if not tensor.const:
        return None
    axes = [site.axis(f"d{n}", extent) for n, extent in enumerate(tensor.shape)]
    element = Cast(Read(tensor.name, tuple(map(index, axes)), DType.i8), DType.i32)
    raised = site.define("weights", axes, Cast(Binary("+", element, _OFFSET), DType.u8))
    used = [axis for axis in site.stage.axes if axis.name in variables(image)]
    sums = site.define("sums", used, Reduce(SUM, site.total.axes, image))
    term = Binary("*", image, Cast(Read(raised.tensor, weights.indices, DType.u8), DType.i32))
    return Binary("-", Reduce(SUM, site.total.axes, term), Binary("*", sums, _OFFSET))
