"""Calling a `Jit` with tensors: directly if nothing is recording, and otherwise as a PyTorch custom operator."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from tilewright.pytorch.calls import run, torch_type
from tilewright.signature import in_order
from tilewright.sizes import bare_size, evaluate
from tilewright.specialising import KNOWN, Specialiser

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")

_registering = threading.Lock()
_names: dict[str, str] = {}  # of the operators, by the keys of their `Jit`s


def call(jit: Specialiser, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
    """Dynamo traces this, and takes what `_description` gives as constants."""
    if not named and not torch.compiler.is_compiling() and _is_unobserved(inputs) and not jit.is_model:
        return run(jit, *inputs)
    key = jit.key
    if named:
        title, names = _description(key)[1:3]
        inputs, params = in_order(title, names, inputs, named)
        key = _key_with(key, tuple(params.items()))
    name, _, names, dtypes, outputs = _description(key, len(inputs))
    tensors = [
        x if isinstance(x, torch.Tensor) else torch.as_tensor(x, dtype=dtype if isinstance(x, int | float) else None)
        for x, dtype in zip(inputs, dtypes, strict=False)
    ]
    more = [list(inputs[len(names) :])] if jit.is_gradient else []
    results = getattr(torch.ops.tilewright, name)(*tensors, *more)
    return dict(zip(outputs, _as_tuple(results), strict=True)) if jit.is_model else results


def registered(key: str) -> Any:
    with _registering:
        if key not in _names:
            _names[key] = _register(KNOWN[key])
    return getattr(torch.ops.tilewright, _names[key])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _description(key: str, count: int | None = None) -> tuple[Any, ...]:
    """The names of the operator and of the definition, the inputs' names and types, and the outputs' names."""
    registered(key)
    signature = KNOWN[key].signature
    if count is not None:
        signature.check_count(count)
    names, dtypes = zip(*((spec.name, torch_type(spec.dtype)) for spec in signature.inputs), strict=True)
    return _names[key], signature.name, names, dtypes, tuple(signature.outputs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _key_with(key: str, params: tuple[tuple[str, float], ...]) -> str:
    return KNOWN[key].with_params(dict(params)).key


def _is_unobserved(inputs: Sequence[Any]) -> bool:
    """Whether neither autograd, a tracer, a transform nor a mode needs to see the call."""
    records = torch.is_grad_enabled()
    for x in inputs:
        if type(x) not in _PLAIN or (records and x.requires_grad) or x.is_meta:
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def _register(jit: Specialiser) -> str:
    signature, key = jit.signature, jit.key
    name = f"{re.sub(r'[^A-Za-z0-9]+', '_', signature.name).strip('_0123456789') or 'op'}_{jit.key}"
    arguments = [f"Tensor input{n}" for n in range(len(signature.inputs))] + ["Tensor[] gradients"] * jit.is_gradient
    _LIBRARY.define(f"{name}({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(signature.outputs))})")

    def flat(function: Callable[..., Any]) -> Callable[..., Any]:
        """The latest `Jit` with the key serves, since it may have found a better kernel."""
        if jit.is_gradient:
            return lambda *inputs: function(KNOWN[key], *inputs[:-1], *inputs[-1])
        return lambda *inputs: function(KNOWN[key], *inputs)

    _LIBRARY.impl(name, flat(_run_untracked), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tilewright::{name}", flat(_fake), lib=_LIBRARY)
    torch.library.register_autograd(f"tilewright::{name}", partial(_backward, jit), setup_context=_save, lib=_LIBRARY)
    return name


def _run_untracked(jit: Specialiser, *inputs: torch.Tensor) -> Any:
    with torch.no_grad():
        return run(jit, *inputs)


def _fake(jit: Specialiser, *inputs: torch.Tensor) -> Any:
    """The outputs' types come from the kernel for the example's sizes. Their shapes stay symbolic where they can."""
    signature, hint = jit.signature, torch.fx.experimental.symbolic_shapes.optimization_hint
    like = next((x for x in inputs if x.is_cuda), inputs[0])
    examples = [_Example(tuple(map(hint, x.shape)), x.dtype) for x in inputs]
    for spec, example in zip(signature.inputs, examples, strict=False):
        if example.dtype != torch_type(spec.dtype):
            raise TypeError(f"input {spec.name} must have dtype {spec.dtype}, got {example.dtype}")
    built, axes = (
        (jit.on_cuda if like.is_cuda else jit).built_for(examples),
        [zip(s.shape, x.shape, strict=True) for s, x in zip(signature.inputs, inputs, strict=False)],
    )
    symbols = {bare_size(formula): extent for pairs in axes for formula, extent in pairs}
    formulas = list(signature.outputs.values())
    if None in formulas or not symbols.keys() >= set(range(len(signature.sizes))):
        for extent in (extent for x in inputs for extent in x.shape):
            int(extent)  # the trace then holds only for these very sizes
        shapes = [spec.shape for spec in built.outputs]
    else:
        values = [symbols[position] for position in range(len(signature.sizes))]
        shapes = [tuple(evaluate(extent, values) for extent in shape or ()) for shape in formulas]
    outputs = [like.new_empty(shape, dtype=torch_type(s.dtype)) for shape, s in zip(shapes, built.outputs, strict=True)]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _Example:
    """Stands for a tensor that has no elements, so that a kernel can be built for its shape."""

    is_cpu = False

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self.shape, self.dtype = shape, dtype


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*(x for x in inputs if isinstance(x, torch.Tensor)))
    ctx.is_float = [y.is_floating_point() for y in _as_tuple(output)]


def _backward(jit: Specialiser, ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    if jit.is_model or jit.is_gradient:
        raise RuntimeError(f"Tilewright derives no gradient of {'an ONNX model' if jit.is_model else 'a gradient'}")
    names = [spec.name for spec in jit.signature.inputs]
    wanted = [name for name, is_needed in zip(names, ctx.needs_input_grad, strict=True) if is_needed]
    seeds = [seed for seed, is_float in zip(gradients, ctx.is_float, strict=True) if is_float]
    found = _as_tuple(registered(jit.gradient(wanted).key)(*ctx.saved_tensors, seeds))
    return tuple(found[wanted.index(name)] if name in wanted else None for name in names)
