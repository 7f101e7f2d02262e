"""Collects the types and helpers that a kernel uses, each after those that it uses in turn."""

import re
from functools import partial
from textwrap import indent

from compiler.codegen.dialect import Dialect
from compiler.codegen.helpers import Helper, HelperSource, find_helper
from compiler.codegen.helpers.helper import half, lane_list
from compiler.codegen.helpers.instructions import instruction_helper
from compiler.codegen.helpers.vectors import streaming_halves
from compiler.codegen.value_types import ELEMENTS, Type, type_of

_WORD = re.compile(r"\$(\w+)(?:@(\w+))?")
_VECTOR_LANES = (2, 4, 8, 16, 32, 64)
_NARROWEST_VECTOR_BYTES = 16


class Prelude:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._sources: list[HelperSource] = [*dialect.helpers, partial(instruction_helper, dialect.machine)]
        self._types: set[Type] = set()
        self._helpers: dict[tuple[str, Type], str] = {}
        self._definitions: list[str] = []

    def spell(self, type: Type) -> str:
        self._types.add(type)
        return type.name

    def helper(self, name: str, type: Type) -> str:
        """The identifier of the helper `name` for `type`."""
        identifier = self._helpers.get((name, type))
        if identifier is None:
            identifier = self._helpers[name, type] = "tw_fence" if name == "fence" else f"tw_{name}_{type}"
            helper = find_helper(name, type, self._sources)
            text = f"$inline {helper.result} {identifier}({helper.parameters}) {{\n{self._body(name, type, helper)}}}\n"
            self._definitions.append(_WORD.sub(lambda word: self._resolve(word[1], word[2], type), text))
        return identifier

    def text(self) -> str:
        types = sorted(self._types, key=lambda type: (type.lanes, type.element))
        typedefs = "".join(f"{self.dialect.typedef(type)}\n" for type in types)
        return "\n".join([self.dialect.preamble, typedefs, *self._definitions])

    def _body(self, name: str, type: Type, helper: Helper) -> str:
        if variants := helper.variants or self.dialect.intrinsics(name, type):
            branches = (f"#{'el' if n else ''}if {test}\n{_block(body)}" for n, (test, body) in enumerate(variants))
            return f"{''.join(branches)}#else\n{_block(helper.body)}#endif\n"
        return _block(self._resized(name, type, helper) or helper.body)

    def _resized(self, name: str, type: Type, helper: Helper) -> str | None:
        """A body that works at a width for which the processor has an instruction, if that is the better way."""
        if name.startswith(("load", "masked")) or name in ("pin", "accumulate", "any"):
            return None
        native = [lanes for lanes in _VECTOR_LANES if self.dialect.intrinsics(name, type.times(lanes))]
        if native and type.lanes > native[-1]:
            return streaming_halves(type) if name == "stream" else _in_halves(name, type, helper)
        if name == "stream":
            return None
        if native and type.lanes < native[0] and (type.lanes > 1 or helper.vectors_only):
            return _within(name, type, helper, native[0])
        if type.lanes == 1 and helper.vectors_only:
            return _within(name, type, helper, _NARROWEST_VECTOR_BYTES // max(type.bytes, 4))
        return None

    def _resolve(self, word: str, at: str | None, type: Type) -> str:
        if named := _named_type(word, type):
            return self.spell(named)
        if word.startswith("math_"):
            return self.dialect.math_function(word.removeprefix("math_"), type)
        return self.dialect.words.get(word) or self.helper(word, _named_type(at or "T", type) or type)


def _block(body: str) -> str:
    return indent(f"{body}\n", "  ") if body else ""


def _named_type(word: str, type: Type) -> Type | None:
    element, _, lanes = word.partition("x")
    if element in ELEMENTS:
        return type_of(element, int(lanes or type.lanes))
    return {"T": type, "S": type.times(1), "I": type.signed, "U": type.unsigned}.get(word)


def _in_halves(name: str, type: Type, helper: Helper) -> str:
    lower, upper = (
        f"${name}@{type.times(type.lanes // 2)}({', '.join(half(a, type.lanes, part) for a in helper.arguments)})"
        for part in (False, True)
    )
    return f"return $shuffle(\n    {lower},\n    {upper},\n    {lane_list(0, type.lanes)});"


def _within(name: str, type: Type, helper: Helper, lanes: int) -> str:
    """Repeats the operands to fill `lanes`, so that the spare lanes hold nothing that would be slow."""
    wide = type.times(lanes)
    if type.lanes == 1:
        return f"return ${name}@{wide}({', '.join(f'$splat@{wide}({a})' for a in helper.arguments)})[0];"
    repeated = ", ".join([lane_list(0, type.lanes)] * (lanes // type.lanes))
    call = f"${name}@{wide}({', '.join(f'$shuffle({a}, {a}, {repeated})' for a in helper.arguments)})"
    result = _named_type(helper.result.removeprefix("$"), wide)
    return f"${result} r = {call};\nreturn $shuffle(r, r, {lane_list(0, type.lanes)});"
