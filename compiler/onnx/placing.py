"""The translators of operators that put elements in places which a tensor names."""

from math import prod

from compiler.graph import Tensor
from compiler.graph.operators import scatters
from compiler.graph.operators.computed_scatters import is_at, scatter_along, scatter_rows
from compiler.graph.operators.elementwise import cast
from compiler.graph.operators.extents import require_at_least
from compiler.graph.operators.views import replaced, reshape
from compiler.graph.tensors import define, filled
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import MAX, MIN, PROD, SUM
from compiler.ir.sizes import varies
from compiler.onnx import shapes
from compiler.onnx.node import Node, dtype_of, normalised
from compiler.onnx.operators import translates
from compiler.scalars import Scalar, where


@translates("Scatter", "ScatterElements", "ScatterND")
def _scatter(node: Node) -> Tensor:
    x, indices, updates = node.operands
    reducer = node.choice("reduction", {"none": None, "add": SUM, "mul": PROD, "max": MAX, "min": MIN})
    if node.op != "ScatterND":
        if indices.data is None:
            return scatter_along(x, indices, updates, node.axis(), reducer)
        return scatters.scatter_elements(x, indices.data, updates, node.axis(), reducer)
    is_varying = varies(*x.shape, *indices.shape) or indices.data is None
    if is_varying and (done := scatters.scatter_block(x, indices, updates, reducer)):
        return done
    if indices.data is None:
        return scatter_rows(x, indices, updates, reducer)
    return scatters.scatter_slices(x, indices.data, updates, reducer)


@translates("TensorScatter")
def _write_into_cache(node: Node) -> Tensor:
    cache, update, starts, axis = node[0], node[1], node.optional(2), node.axis()
    is_circular = node.choice("mode", {"linear": False, "circular": True})

    def element(i: list[Index]) -> Scalar:
        place = Scalar(i[axis]) - (starts.at(i[:1]) if starts else 0)
        place = place % cache.shape[axis] if is_circular else place
        return where((place >= 0) & (place < update.shape[axis]), update.at(replaced(i, axis, place)), cache.at(i))

    return define(cache.dtype, cache.shape, element) if update.size else cache


@translates("MaxUnpool")
def _unpool(node: Node) -> Tensor:
    x, taps = node[0], node.attributes["kernel_shape"]
    strides, pads = (
        node.attributes.get("strides") or [1] * len(taps),
        node.attributes.get("pads") or [0] * 2 * len(taps),
    )
    sizes = [(x.shape[2 + n] - 1) * strides[n] + tap - sum(pads[n :: len(taps)]) for n, tap in enumerate(taps)]
    shape = shapes.checked(node.shaping(2) or [*x.shape[:2], *sizes])
    blank, indices, values = filled([prod(shape)], 0, x.dtype), reshape(node[1], [x.size]), reshape(x, [x.size])
    return reshape(scatter_along(blank, indices, values, 0, None), shape)


@translates("OneHot")
def _one_hot(node: Node) -> Tensor:
    indices, values, [depth] = cast(node[0], DType.i64), node[2], node.shaping(1)
    [axis] = normalised([node.attributes["axis"]], indices.rank + 1)
    require_at_least(depth, 1, "its depth is not positive")

    def element(i: list[Index]) -> Scalar:
        is_hot = is_at(indices.at([*i[:axis], *i[axis + 1 :]]), i[axis], depth)
        return where(is_hot, values.at([Index.of(1)]), values.at([Index()]))

    return define(values.dtype, (*indices.shape[:axis], depth, *indices.shape[axis:]), element)


@translates("EyeLike")
def _eye(node: Node) -> Tensor:
    return define(
        dtype_of(node.element_type), node[0].shape, lambda i: Scalar(i[1] - i[0]).equals(node.attributes["k"])
    )


@translates("ReverseSequence")
def _reverse_sequences(node: Node) -> Tensor:
    x, batch, time = node[0], node.attributes["batch_axis"], node.attributes["time_axis"]

    def element(i: list[Index]) -> Scalar:
        length, step = node[1].at([i[batch]]), Scalar(i[time])
        return x.at(replaced(i, time, where(step < length, length - 1 - step, step)))

    return define(x.dtype, x.shape, element)
