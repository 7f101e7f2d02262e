"""`jit`: an operator that builds a kernel for whatever shapes it is called with."""

import sys
from typing import Any

from tilewright.building import with_budget
from tilewright.definitions import Definition, Params, request_of
from tilewright.specialising import Specialiser


def jit(definition: Definition, params: Params = None, **fields: Any) -> "Jit":
    """An operator that takes its sizes from its arguments' shapes, and builds once for each set of them.

    It takes what `tune` takes, but `params` needs only the ranges and the numbers that are in no shape. There is no
    search unless `trials` or `seconds` gives it a budget.
    """
    return Jit(with_budget(request_of(definition, params, fields)))


class Jit(Specialiser):
    """Made by `jit`. Any number of threads may call it at once."""

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Take the inputs in order or by name, and parameters by name. Tensors give tensors, and arrays arrays."""
        if "torch" in sys.modules:
            tensor = sys.modules["torch"].Tensor
            for value in (*inputs, *named.values()) if named else inputs:
                if isinstance(value, tensor) and out is None:
                    import tilewright.pytorch.operator as operator  # quicker than the form with `from`

                    return operator.call(self, inputs, named)
        if named:
            inputs, params = self.signature.in_order(inputs, named)
            return self.with_params(params)(*inputs, out=out)
        is_on_gpu = out is not None and any(getattr(value, "is_cuda", False) for value in inputs)
        return (self.on_cuda if is_on_gpu else self).built_for(inputs).kernel(*inputs, out=out)

    @property
    def operator(self) -> Any:
        """The PyTorch custom operator, as `torch.library.opcheck` takes it."""
        from tilewright.pytorch.operator import registered

        return registered(self.key).default

    def __repr__(self) -> str:
        return f"<Jit {self.signature.name}({', '.join(spec.name for spec in self.signature.inputs)})>"
