"""A model's inputs, with every symbolic dimension fixed by a parameter."""

from collections.abc import Mapping

from onnx import ModelProto

from compiler.errors import ModelError
from compiler.frontend.limits import EXTENT
from compiler.graph.tensors import Shape
from compiler.ir.dtypes import DType
from compiler.onnx.node import Unsupported, dtype_of


def input_types(model: ModelProto, params: Mapping[str, float]) -> dict[str, tuple[DType, Shape]]:
    """An input that has a default counts as a weight. A dimension with no name gets one such as `image_0`."""
    weights = {tensor.name for tensor in model.graph.initializer}
    declared: dict[str, tuple[DType, list[int | str]]] = {}
    for value in (value for value in model.graph.input if value.name not in weights):
        if not value.type.HasField("tensor_type"):
            raise ModelError(f"input {value.name!a} is not a dense tensor, and only those are supported")
        sizes = [
            size.dim_value
            if size.HasField("dim_value") and size.dim_value >= 0
            else size.dim_param or f"{value.name}_{axis}"
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
        ]
        try:
            declared[value.name] = dtype_of(value.type.tensor_type.elem_type), sizes
        except Unsupported as cause:
            raise ModelError(f"input {value.name!a} has {cause}, which is not supported") from None

    symbols = list(dict.fromkeys(size for _, sizes in declared.values() for size in sizes if isinstance(size, str)))
    if missing := [name for name in symbols if name not in params]:
        raise ModelError(f"give each symbolic dimension a size, as in -p {missing[0]}=1; missing: {', '.join(missing)}")
    for name, size in params.items():
        if name not in symbols:
            raise ModelError(f"the model has no symbolic dimension {name}; it has {', '.join(symbols) or 'none'}")
        if not isinstance(size, int) or not 0 <= size <= EXTENT:
            raise ModelError(f"dimension {name} must be a whole number from 0 to {EXTENT:,}, not {size}")
    return {
        name: (dtype, tuple(int(params[size]) if isinstance(size, str) else size for size in sizes))
        for name, (dtype, sizes) in declared.items()
    }
