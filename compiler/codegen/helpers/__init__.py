"""The small inline functions that generated code calls, each written once for every type that it serves."""

from collections.abc import Callable, Sequence

from compiler.codegen.helpers.arithmetic import arithmetic_helper
from compiler.codegen.helpers.conversions import conversion_helper
from compiler.codegen.helpers.functions import function_helper
from compiler.codegen.helpers.helper import Helper
from compiler.codegen.helpers.vectors import vector_helper
from compiler.codegen.value_types import Type

__all__ = ["PORTABLE", "Helper", "HelperSource", "find_helper"]

HelperSource = Callable[[str, Type], Helper | None]
PORTABLE: tuple[HelperSource, ...] = (vector_helper, arithmetic_helper, conversion_helper, function_helper)


def find_helper(name: str, type: Type, sources: Sequence[HelperSource]) -> Helper:
    for source in sources:
        if helper := source(name, type):
            return helper
    raise TypeError(f"{name} is not defined on {type}")
