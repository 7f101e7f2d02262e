"""The table of translators. Each takes the result that PyTorch declares, and then the arguments in ATen's order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from compiler.graph import Tensor
from compiler.graph.operators.elementwise import cast
from compiler.graph.tensors import Shape, held_as
from compiler.ir.dtypes import DType

Made = Tensor | Sequence[Tensor | None]
Translator = Callable[..., Made]
_Translator = TypeVar("_Translator", bound=Translator)

TRANSLATORS: dict[str, Translator] = {}


class Unsupported(Exception):
    """A form of an operator that has no translation. The message says which."""


class Result(NamedTuple):
    """Of an operator with several results, this is the first that it gives."""

    dtype: DType
    shape: Shape


def translates(names: str) -> Callable[[_Translator], _Translator]:
    """`names` are overloads with spaces between them, as in "add.Tensor add.Scalar". A default one goes by itself."""

    def register(translator: _Translator) -> _Translator:
        TRANSLATORS.update(dict.fromkeys(names.split(), translator))
        return translator

    return register


def promoted(x: Tensor, dtype: DType) -> Tensor:
    """An operand in the type in which PyTorch does the operation. A 16-bit float is worked on as an `f32`."""
    return x if held_as(x.dtype) is held_as(dtype) else cast(x, held_as(dtype))


def axis_of(x: Tensor, dim: int) -> int:
    """PyTorch lets a scalar be indexed as if it had one axis."""
    return dim % max(x.rank, 1)


def axes_of(x: Tensor, dims: Sequence[int] | int | None) -> list[int]:
    """No axes at all stands for every one."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({axis_of(x, dim) for dim in listed}) if listed and x.rank else list(range(x.rank))
