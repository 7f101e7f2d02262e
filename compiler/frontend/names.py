"""What the names in a definition stand for. A subscripted name is a tensor, and a bare one is a number."""

import ast
import math
import unicodedata
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from compiler.frontend.limits import NAME_CHARACTERS, Meter, require
from compiler.frontend.syntax import ParameterRefusal, Refusal, suggest
from compiler.frontend.varying_numbers import Number
from compiler.ir.dtypes import DType
from compiler.ir.expr import Size
from compiler.ir.program import Tensor
from compiler.ir.sizes import extent_of
from compiler.ranges import MOST_RANGES, Params, Range


class Names:
    def __init__(self, tree: ast.AST, params: Params) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.declared: dict[str, Tensor] = {}  # those that are declared but not yet assigned
        self.sizes: dict[str, Size] = {}  # the parameters that are ranges, in order of first use
        self.meter = Meter()
        self._tree = tree
        # Python's parser normalises identifiers, so that two spellings of `é` are one name.
        self._params = {unicodedata.normalize("NFKC", str(name)): value for name, value in params.items()}
        self._unused = set(self._params)
        self._derived: dict[str, Number] = {"inf": math.inf}

    def number(self, name: str, loops: Iterable[str]) -> Number:
        if name in self._derived:
            return self._derived[name]
        if name in self._params:
            self._unused.discard(name)
            value = self._params[name]
            return self._size(name, value) if isinstance(value, Mapping) else _checked(name, value)
        if name in self.tensors:
            subscript = "…" if self.tensors[name].shape else "()"
            raise Refusal(
                f"`{name}` is a tensor and no parameter has that name; read an element: `{name}[{subscript}]`"
            )
        free = self._free_names()
        if name not in free:
            raise Refusal(f"`{name}` is not defined at this point, and no parameter has that name")
        others = [f"`{other}`" for other in free if other != name and other not in self._params]
        also = f" (nor for {', '.join(others[:20])})" if others else ""
        near = suggest(name, [*(self._unused - set(free)), *loops, *self._derived])
        raise ParameterRefusal(f"missing parameter: no value is given for `{name}`{also}{near}")

    def tensor(self, name: str) -> Tensor:
        if name in self.tensors:
            return self.tensors[name]
        for node in ast.walk(self._tree):
            match node:
                case ast.Subscript(ast.Name(assigned), _, ast.Store()) | ast.Name(assigned, ast.Store()) if (
                    assigned == name and name not in self._derived
                ):
                    raise Refusal(f"`{name}` has no value yet: a stage reads only inputs and the stages above it")
        if name in self._derived or name in self._params:
            raise Refusal(f"`{name}` is a number, not a tensor")
        raise Refusal(f"there is no tensor `{name}`{suggest(name, self.tensors)}")

    def require_new(self, name: str) -> None:
        if name in self.tensors or name in self._derived:
            raise Refusal(f"`{name}` already has a value; each name is assigned once")

    def derive(self, name: str, value: Number) -> None:
        self.require_new(name)
        if name in self.declared:
            raise Refusal(f"`{name}` is declared as a tensor, so it cannot be a number")
        if name in self._params:
            raise ParameterRefusal(f"`{name}` is derived here, so it cannot also be given as a parameter")
        self._derived[name] = value

    def require_all_used(self) -> None:
        if unused := sorted(name[:NAME_CHARACTERS] for name in self._unused):
            listed = ", ".join(f"`{name}`" for name in unused[:20])
            near = suggest(unused[0], set(self._params) - self._unused)
            raise ParameterRefusal(f"unused parameter: the definition does not use {listed}{near}")

    def _size(self, name: str, fields: Mapping[str, object]) -> int:
        try:
            given = Range.of(name, fields)
        except ValueError as error:
            raise ParameterRefusal(str(error)) from None
        if given.low == given.high:
            return given.low
        size = self.sizes.setdefault(name, Size(name, given.low, given.high))
        require(len(self.sizes), MOST_RANGES, "parameters that are ranges")
        return extent_of(size)

    def _free_names(self) -> list[str]:
        """Bare names that nothing binds, so that one message can list every missing parameter."""
        bare: dict[int, str] = {}
        bound = {"inf", *self.tensors}
        heads: set[int] = set()
        for node in ast.walk(self._tree):
            match node:
                case ast.Name(name, ast.Store()) | ast.Slice(ast.Name(name)) | ast.arg(name):
                    bound.add(name)
                case ast.Name(name):
                    bare[id(node)] = name
                case ast.Call(ast.Name("layout") | ast.Attribute() as head, arguments):
                    heads |= {id(head), *map(id, arguments)}
                case ast.Subscript(head) | ast.Call(head) | ast.Attribute(head):
                    heads.add(id(head))
                case ast.Return(ast.AST() as value):
                    heads |= set(map(id, ast.walk(value)))
        return sorted({name for key, name in bare.items() if key not in heads} - bound)


def _checked(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise ParameterRefusal(f"parameter `{name}` must be an integer or a float, not a {type(value).__name__}")
    if isinstance(value, Integral):
        if not DType.i64.limits[0] <= int(value) <= DType.i64.limits[1]:
            raise ParameterRefusal(f"parameter `{name}` is past the limit of a 64-bit integer")
        return int(value)
    if not math.isfinite(value):
        raise ParameterRefusal(f"parameter `{name}` must be finite, not {value}; write `inf` in the definition itself")
    return float(value)
