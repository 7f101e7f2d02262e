"""The C function that tells whether the indices among a model's inputs lie inside their tables."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from compiler.codegen.interface import SYMBOL, check_signature
from compiler.codegen.size_formulas import c_text
from compiler.ir.dtypes import DType
from compiler.ir.expr import Size
from compiler.ir.program import Tensor
from compiler.ir.sizes import varies
from compiler.network import Network

_C_TYPES = {DType.f32: "float", DType.f64: "double", DType.u8: "uint8_t"}

_ONE_INPUT = """\
    for (int64_t i = 0; i < {size}; i++) {{
        {storage}const int64_t limits[] = {{{limits}}};
        const int64_t limit = limits[{place}];
        const {type} index = ((const {type} *)args[{position}])[i];
        if (limit && !(index > -limit - 1 && index < limit)) return {position} + 1;
    }}
"""


def index_check(network: Network, taking_sizes: str) -> str:
    pairs = enumerate(zip(network.inputs, network.index_limits, strict=False))
    loops = (_loop(n, tensor, limits, network.sizes) for n, (tensor, limits) in pairs if limits is not None)
    return f"{check_signature(SYMBOL)} {{\n    (void)args;\n{taking_sizes}{''.join(loops)}    return 0;\n}}\n"


def _loop(position: int, tensor: Tensor, nested: Any, sizes: Sequence[Size]) -> str:
    limits = np.array(nested, object)
    terms = [
        f"i / {c_text(prod(tensor.shape[axis + 1 :]), sizes)} % {extent} * {prod(limits.shape[axis + 1 :])}"
        for axis, extent in enumerate(limits.shape)
        if extent > 1
    ]
    return _ONE_INPUT.format(
        size=c_text(tensor.size, sizes),
        storage="" if varies(*limits.flat) else "static ",
        limits=", ".join(c_text(limit, sizes) for limit in limits.flat),
        place=" + ".join(terms) or 0,
        type=_C_TYPES.get(tensor.dtype, f"int{tensor.dtype.bits}_t"),
        position=position,
    )
