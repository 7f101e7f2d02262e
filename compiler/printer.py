"""Writes a program as a definition. Parsing the text gives the same program again, apart from its names."""

import keyword
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Atom,
    Axis,
    Binary,
    Cast,
    Compare,
    Expr,
    Index,
    Opaque,
    Pad,
    Product,
    Quotient,
    Read,
    Reduce,
    Select,
    Size,
    Unary,
    accesses,
    is_of_sizes,
    substitute,
    variables,
    walk,
)
from compiler.ir.folding import converted, value_of
from compiler.ir.program import Compute, Layout, Program, Tensor, by_recurrence, fresh
from compiler.ir.sizes import larger

# How tightly each form binds, as in Python.
_CHOICE, _OR, _AND, _NOT, _COMPARISON, _BIT_OR, _BIT_XOR, _BIT_AND = range(8)
_SHIFT, _SUM, _PRODUCT, _SIGN, _POWER, ATOM = range(8, 14)
_INFIX = {"or": _OR, "and": _AND, "|": _BIT_OR, "^": _BIT_XOR, "&": _BIT_AND, "<<": _SHIFT, ">>": _SHIFT}
_INFIX |= {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "%": _PRODUCT, "**": _POWER}
_PREFIX = {"not": ("not ", _NOT), "neg": ("-", _SIGN), "invert": ("~", _SIGN)}

Spelling = tuple[str, int]  # text, and how tightly it binds


def definition_text(program: Program) -> str:
    """A name that the language does not allow is replaced, so that no name can be read as code."""
    return _DefinitionWriter(program).text()


def identifier(name: str) -> str:
    """The name itself if a definition can use it, and otherwise a similar one: `X.dense` gives `X_dense`."""
    if name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name):
        return name
    plain = re.sub(r"\W", "_", name, flags=re.ASCII)
    return plain if plain.isidentifier() and not keyword.iskeyword(plain) else f"_{plain}"


def declaration(tensor: Tensor) -> str:
    typed = f"{tensor.dtype.name}[{listed(map(str, tensor.shape))}]"
    return f"{tensor.name}: const[{typed}]" if tensor.const else f"{tensor.name}: {typed}"


def listed(items: Iterable[str]) -> str:
    """What goes between square brackets, where the language writes `()` for nothing."""
    return ", ".join(items) or "()"


def unclamped(index: Index, low: int, high: int) -> Expr | None:
    """The value `v`, if the index is `min(max(v, low), high)`, which is how the front end clamps a gather."""
    match _unwrapped(index):
        case Binary("min", Binary("max", value, least), most) if (least, most) == (Index.of(low), Index.of(high)):
            return value
    return None


class FormulaPrinter:
    """Writes expressions with the fewest brackets that keep their structure. A subclass can spell more nodes."""

    def text(self, expr: Expr, binding: int = _CHOICE) -> str:
        """The text is bracketed if it binds less tightly than `binding`."""
        return _bracketed(self.spell(expr), binding)

    def index(self, index: Expr, binding: int = _CHOICE) -> str:
        """For a place where the front end turns any integer into an `Index`."""
        return self.text(_unwrapped(index), binding)

    def spell(self, expr: Expr) -> Spelling:
        if value_of(expr) is not None:
            # A number by itself is an i64 or an f32.
            return self.number(expr) if expr.dtype in (DType.i64, DType.f32, DType.bool) else self.typed_number(expr)
        match expr:
            case Index(((Opaque(Size() | Product() as value), 1),), 0):
                return self.spell(value)
            case Index():
                return self._sum(expr)
            case Size(name):
                return name, ATOM
            case Product(factors):
                return " * ".join(_bracketed(self._atom(factor), _SIGN) for factor in factors), _PRODUCT
            case Read(tensor, indices):
                return f"{tensor}[{listed(map(self.index, indices))}]", ATOM
            case Pad(tensor, indices, dtype, _, fill):
                read = Read(tensor, indices, dtype)
                is_wider = value_of(fill) is not None and fill.dtype is not dtype
                outside = self.typed_number(fill)[0] if is_wider else self._beside(fill, read)
                return f"pad({self.text(read)}, {outside})", ATOM
            case Cast(value, dtype):
                return f"{dtype.name}({self.text(value)})", ATOM
            case Unary(op, value) if op in _PREFIX:
                sign, binding = _PREFIX[op]
                return sign + self.text(value, binding), binding
            case Unary(op, value):
                return f"{op}({self.text(value)})", ATOM
            case Binary("*", a, b) if a == b and not _reduces(a):
                return f"{self.text(a, ATOM)} ** 2", _POWER
            case Binary(op, a, b) if op in _INFIX:
                binding, from_right = _INFIX[op], op in ("**", "and", "or")
                left, right = self._beside(a, b, binding + from_right), self._beside(b, a, binding + 1 - from_right)
                return f"{left} {op} {right}", binding
            case Binary(op, a, b):
                return f"{op}({self._beside(a, b)}, {self._beside(b, a)})", ATOM
            case Compare(op, a, b):
                a, b = _unwrapped(a), _unwrapped(b)
                return f"{self._beside(a, b, _BIT_OR)} {op} {self._beside(b, a, _BIT_OR)}", _COMPARISON
            case Select(condition, a, b):
                return f"{self._beside(a, b, _OR)} if {self.text(condition, _OR)} else {self._beside(b, a)}", _CHOICE
            case Reduce(reducer, axes, body):
                return f"{reducer.name}[{_ranges(axes)}]({self.text(body)})", ATOM
        raise TypeError(f"there is no text for {type(expr).__name__}")

    def number(self, constant: Expr) -> Spelling:
        """A float has the fewest digits that round to it in its own type."""
        value = value_of(constant)
        if isinstance(value, float):
            if math.isnan(value):
                return "inf - inf", _SUM
            shortened = (float(f"{value:.{digits}g}") for digits in range(1, 18))
            value = next(short for short in shortened if converted(short, constant.dtype) == constant)
        return repr(value), _SIGN if repr(value).startswith("-") else ATOM

    def typed_number(self, constant: Expr) -> Spelling:
        return f"{constant.dtype.name}({self.number(constant)[0]})", ATOM

    def _beside(self, operand: Expr, other: Expr, binding: int = _CHOICE) -> str:
        """A number needs no cast when the other operand gives it its type."""
        if value_of(operand) is not None and value_of(other) is None:
            return _bracketed(self.number(operand), binding)
        return self.text(operand, binding)

    def _sum(self, index: Index) -> Spelling:
        parts = []
        for atom, factor in sorted(index.terms, key=lambda term: (term[1] < 0, -abs(term[1]))):
            term = _bracketed(self._atom(atom), _PRODUCT if factor == 1 else _SIGN)
            parts.append((factor, term if abs(factor) == 1 else f"{abs(factor)} * {term}"))
        # Without `+ 0`, a lone non-linear term would be read back as a plain expression, and not as an index.
        if index.offset or (_unwrapped(index) is not index and not is_of_sizes(index)):
            parts.append((index.offset, str(abs(index.offset))))
        text = "-" * (parts[0][0] < 0) + parts[0][1]
        text += "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts[1:])
        return text, _SUM if len(parts) > 1 else ATOM if text == index.terms[0][0] else _PRODUCT

    def _atom(self, atom: Atom) -> Spelling:
        if isinstance(atom, str):
            return atom, ATOM
        if isinstance(atom, Opaque):
            return self.spell(atom.value)
        return (
            f"{self.index(atom.value, _PRODUCT)} {'//' if isinstance(atom, Quotient) else '%'} {atom.divisor}",
            _PRODUCT,
        )


class _DefinitionWriter:
    def __init__(self, program: Program) -> None:
        self._program, self._printer = program, FormulaPrinter()
        self._replaced: dict[str, str] = {}

    def text(self) -> str:
        program, lines = self._program, []
        for stage in by_recurrence(program.stages):
            if isinstance(stage, list):
                lines += self._block(stage)
            elif isinstance(stage, Compute):
                lines.append(self._stage(stage, _ranges(self._axes(stage.axes)), stage.body))
            else:
                results = self._names(tensor.name for tensor in stage.outputs)
                lines += map(self._declaration, stage.outputs)
                lines.append(f"{results} = extern.{stage.function}({self._names(stage.inputs)})")
        lines += [f"layout({self._name(n)}, {self._layout(t.layout)})" for n, t in program.tensors.items() if t.layout]
        header = f"def {identifier(program.name)}({', '.join(map(self._declaration, program.inputs))}):"
        return "\n    ".join([header, *lines, f"return {self._names(program.outputs)}\n"])

    def _stage(self, stage: Compute, axes: str, body: Expr) -> str:
        formula = self._printer.text(self._as_written(self._with_allowed_loops(body)))
        return f"{self._name(stage.tensor.name)}[{axes}] = {formula}"

    def _block(self, stages: list[Compute]) -> list[str]:
        times = [stage.axes[stage.step_position] for stage in stages]
        loops = ({a.name for a in s.axes} | variables(s.body) for s in stages)
        taken = {name for own, time in zip(loops, times, strict=True) for name in own - {time.name}}
        variable, steps = fresh(self._name(times[0].name), taken), f"range({times[0].extent})"
        is_reversed = any(stage.recurrence and stage.recurrence.is_reversed for stage in stages)
        lines = [self._declaration(stage.tensor) for stage in stages]
        lines.append(f"for {variable} in {f'reversed({steps})' if is_reversed else steps}:")
        for stage, time in zip(stages, times, strict=True):
            axes = listed(variable if axis == time else _ranges(self._axes([axis])) for axis in stage.axes)
            lines.append(f"    {self._stage(stage, axes, substitute(stage.body, {time.name: Index.of(variable)}))}")
        return lines

    def _name(self, name: str) -> str:
        if identifier(name) != name and name not in self._replaced:
            self._replaced[name] = fresh(identifier(name), {*self._program.tensors, *self._replaced.values()})
        return self._replaced.get(name, name)

    def _names(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._name, names))

    def _axes(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(Axis(self._name(axis.name), axis.extent) for axis in axes)

    def _declaration(self, tensor: Tensor) -> str:
        return declaration(replace(tensor, name=self._name(tensor.name)))

    def _layout(self, layout: Layout) -> str:
        table, block = (
            f"({''.join(f'{self._printer.text(self._with_allowed_loops(index))}, ' for index in side)})"
            for side in (layout.table, layout.block)
        )
        return f"lambda {self._names(layout.axes)}: {f'({table}, {block})' if layout.table else block}"

    def _with_allowed_loops(self, expr: Expr) -> Expr:
        return substitute(expr, {name: Index.of(self._name(name)) for name in sorted(variables(expr))})

    def _as_written(self, expr: Expr) -> Expr:
        """Renames tensors and reduced axes, and takes out the clamps that the front end will put back."""
        if isinstance(expr, Read | Pad):
            pairs = zip(expr.indices, self._program.tensors[expr.tensor].shape, strict=True)
            indices = tuple(_without_implied_clamp(index, extent, isinstance(expr, Pad)) for index, extent in pairs)
            expr = replace(expr, tensor=self._name(expr.tensor), indices=indices)
        elif isinstance(expr, Reduce):
            expr = replace(expr, axes=self._axes(expr.axes))
        return expr.map(self._as_written)


def _without_implied_clamp(index: Index, extent: int, is_padded: bool) -> Index:
    value = unclamped(index, -1, extent) if is_padded else unclamped(index, 0, larger(extent - 1, 0))
    return Index.of(value) if value and (accesses(value) or (is_padded and _reduces(value))) else index


def _reduces(expr: Expr) -> bool:
    return any(isinstance(node, Reduce) for node in walk(expr))


def _bracketed(spelling: Spelling, binding: int) -> str:
    return spelling[0] if spelling[1] >= binding else f"({spelling[0]})"


def _ranges(axes: Iterable[Axis]) -> str:
    return listed(f"{axis.name}:{axis.extent}" for axis in axes)


def _unwrapped(expr: Expr) -> Expr:
    match expr:
        case Index(((Opaque(value), 1),), 0):
            return value
    return expr
