"""The C function that tells whether the indices among a model's inputs lie inside their tables."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from compiler.codegen.interface import SYMBOL, check_signature
from compiler.ir.dtypes import DType
from compiler.ir.program import Tensor

_C_TYPES = {DType.f32: "float", DType.f64: "double", DType.u8: "uint8_t"}

_ONE_INPUT = """\
    for (int64_t i = 0; i < {size}; i++) {{
        static const int64_t limits[] = {{{limits}}};
        const int64_t limit = limits[{place}];
        const {type} index = ((const {type} *)args[{position}])[i];
        if (limit && !(index > -limit - 1 && index < limit)) return {position} + 1;
    }}
"""


def index_check(inputs: Sequence[Tensor], index_limits: Sequence[Any]) -> str:
    loops = (_loop(n, inputs[n], limits) for n, limits in enumerate(index_limits) if limits is not None)
    return f"{check_signature(SYMBOL)} {{\n    (void)args;\n{''.join(loops)}    return 0;\n}}\n"


def _loop(position: int, tensor: Tensor, nested: Any) -> str:
    limits = np.array(nested, np.int64)
    terms = [
        f"i / {prod(tensor.shape[axis + 1 :])} % {extent} * {prod(limits.shape[axis + 1 :])}"
        for axis, extent in enumerate(limits.shape)
        if extent > 1
    ]
    return _ONE_INPUT.format(
        size=tensor.size,
        limits=", ".join(map(str, limits.flat)),
        place=" + ".join(terms) or 0,
        type=_C_TYPES.get(tensor.dtype, f"int{tensor.dtype.bits}_t"),
        position=position,
    )
