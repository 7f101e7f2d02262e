"""The small inline functions that generated code calls, each written once for every type that it serves."""

from collections.abc import Mapping

from compiler.codegen.helpers.arithmetic import arithmetic_helper
from compiler.codegen.helpers.conversions import conversion_helper
from compiler.codegen.helpers.functions import function_helper
from compiler.codegen.helpers.helper import Helper
from compiler.codegen.helpers.vectors import dot_helper, vector_helper
from compiler.codegen.value_types import Type
from compiler.machine import DotInstruction

__all__ = ["Helper", "find_helper"]


def find_helper(name: str, type: Type, dots: Mapping[str, DotInstruction]) -> Helper:
    if name in dots:
        return dot_helper(dots[name])
    for source in (vector_helper, arithmetic_helper, conversion_helper, function_helper):
        if helper := source(name, type):
            return helper
    raise TypeError(f"{name} is not defined on {type}")
