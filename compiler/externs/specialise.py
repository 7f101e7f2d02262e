"""Specialises an extern function for one call, by wrapping its C in macros that give the call's types and sizes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compiler.externs.registry import ExternError, Operand, load_python_file
from compiler.ir.dtypes import DType
from compiler.ir.program import ExternCall, Tensor

_C_TYPES = {
    DType.f16: "__UINT16_TYPE__",
    DType.bf16: "__UINT16_TYPE__",
    DType.f32: "float",
    DType.f64: "double",
    **{dtype: f"__{dtype.numpy_name.upper()}_TYPE__" for dtype in DType if dtype.is_integer},
    DType.bool: "__UINT8_TYPE__",
}
_HALVES = (DType.f16, DType.bf16)


def specialise(c_file: Path, inputs: Sequence[Tensor], outputs: Sequence[Tensor], ordinal: int) -> ExternCall:
    """`ordinal` tells apart the calls of one program. Raises `ExternError`."""
    members = load_python_file(c_file)
    given, declared = _operands(inputs), _operands(outputs)
    try:
        members["check"](given, declared)
        scratch = int(members["scratch_bytes"](given, declared)) if "scratch_bytes" in members else 0
        text = c_file.read_text(encoding="utf-8-sig")
    except Exception as error:
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__} in its files"
        call = f"({', '.join(map(str, given))}) -> {', '.join(map(str, declared))}"
        raise ExternError(f"{cause}; this call is {call}") from error
    if scratch < 0:
        raise ExternError("its `scratch_bytes` is negative")
    symbol = f"tw_extern{ordinal}"
    return ExternCall(
        function=c_file.stem,
        inputs=tuple(tensor.name for tensor in inputs),
        outputs=tuple(outputs),
        symbol=symbol,
        source=_source(text, symbol, inputs, outputs),
        scratch_bytes=scratch,
        reference=partial(_reference, c_file, declared),
    )


def _operands(tensors: Sequence[Tensor]) -> tuple[Operand, ...]:
    return tuple(Operand(tensor.dtype.value, tensor.shape) for tensor in tensors)


def _reference(c_file: Path, outputs: tuple[Operand, ...], *arrays: Any) -> tuple[Any, ...]:
    """Floats keep the precision that they were computed in, so that a float64 reference stays one."""
    returned = load_python_file(c_file)["reference"](arrays, outputs)
    results = [np.asarray(result) for result in (returned if isinstance(returned, tuple | list) else [returned])]
    if (shapes := [result.shape for result in results]) != [output.shape for output in outputs]:
        raise ExternError(f"the reference of {c_file.stem} gave shapes {shapes} for {', '.join(map(str, outputs))}")
    dtypes = [DType(output.dtype) for output in outputs]
    return tuple(r if d.is_float else r.astype(d.numpy_name) for r, d in zip(results, dtypes, strict=True))


def _source(text: str, symbol: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> str:
    operands = {f"IN{n}": tensor for n, tensor in enumerate(inputs)} | {f"OUT{n}": t for n, t in enumerate(outputs)}
    macros = {"EXTERN": f"{symbol}_entry", "LOCAL(name)": f"{symbol}_local_##name"}
    for prefix, tensor in operands.items():
        macros |= {f"{prefix}_{name}": value for name, value in _description(tensor).items()}
    # Untyped pointers, so that the caller's spelling of each element type does not matter.
    parameters = [f"{'const ' * prefix.startswith('IN')}void *{prefix.lower()}" for prefix in operands]
    arguments = [f"({'const ' * prefix.startswith('IN')}{prefix}_T *){prefix.lower()}" for prefix in operands]
    needs_halves = any(tensor.dtype in _HALVES for tensor in operands.values())
    lines = [
        *([Path(__file__).with_name("halves.h").read_text(encoding="utf-8")] if needs_halves else []),
        *(f"#define {name} {value}" for name, value in macros.items()),
        text,
        f"static void {symbol}({', '.join([*parameters, 'void *scratch'])}) {{",
        f"    EXTERN({', '.join([*arguments, 'scratch'])});",
        "}",
        *(f"#undef {name.partition('(')[0]}" for name in macros),
    ]
    return "\n".join(lines) + "\n"


def _description(tensor: Tensor) -> dict[str, str]:
    dtype, shape = tensor.dtype, tensor.shape
    sizes = {
        "SIZE": tensor.size,
        "ROWS": int(np.prod(shape[:-1], dtype=np.int64)),
        "LAST": shape[-1] if shape else 1,
        **{f"DIM{axis}": extent for axis, extent in enumerate(shape)},
    }
    is_half = dtype in _HALVES
    return {
        "T": _C_TYPES[dtype],
        "VALUE_T": "float" if is_half else _C_TYPES[dtype],
        "GET(x)": f"tw_extern_from_{dtype.value}(x)" if is_half else "(x)",
        "PUT(x)": f"tw_extern_to_{dtype.value}(x)" if is_half else f"(({_C_TYPES[dtype]})(x))",
        "IS_FLOAT": str(int(dtype.is_float)),
        "RANK": str(len(shape)),
        **{name: f"{size}LL" for name, size in sizes.items()},
    }
