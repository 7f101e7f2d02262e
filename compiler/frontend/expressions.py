"""Reads an expression's syntax tree into a typed `Expr`, or into a plain number if it uses only parameters."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from functools import reduce

from compiler.frontend import limits, numbers
from compiler.frontend.names import Names
from compiler.frontend.operations import Operations, as_position, clamped, logical, padded, reduction
from compiler.frontend.promotion import Value, kept_type, typed
from compiler.frontend.proof import range_if_unsafe
from compiler.frontend.recurrences import ForBlock
from compiler.frontend.syntax import Refusal, at, counted, items, quote, suggest
from compiler.frontend.varying_numbers import Number, VaryingFloat, untyped
from compiler.ir.dtypes import DType
from compiler.ir.expr import FALSE, TRUE, Axis, Expr, Index, Read, Unary, is_of_sizes
from compiler.ir.facts import Condition, Facts
from compiler.ir.folding import fold, value_of
from compiler.ir.program import Tensor
from compiler.ir.reducers import REDUCERS
from compiler.ir.sizes import NeedsFixedSize, Varying, capacity, formula, larger, least

BINARY: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
}
_UNARY: dict[type[ast.AST], str] = {ast.USub: "neg", ast.UAdd: "plus", ast.Invert: "invert"}
_COMPARE: dict[type[ast.AST], str] = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_FUNCTIONS = ("abs", "tf32", *numbers.FRACTIONAL, *numbers.ROUNDING)
TYPES = {dtype.value: dtype for dtype in DType}


@dataclass(frozen=True)
class Scope:
    """One place in a definition: the loops and the conditions around it."""

    names: Names
    loops: tuple[str, ...] = ()
    facts: Facts = field(default_factory=Facts)
    assumed: tuple[Condition, ...] = ()
    in_stage: bool = False  # false within a size or a derived number
    block: ForBlock | None = None

    @property
    def build(self) -> Operations:
        return Operations(self.facts, self.names.meter)

    def over(self, axes: tuple[Axis, ...]) -> Scope:
        loops = self.loops + tuple(axis.name for axis in axes)
        limits.require(len(loops), limits.LOOPS, "loops around one expression")
        # An empty loop gets a range all the same, so that its body, which never runs, is still well formed.
        facts = self.facts.over(Axis(axis.name, axis.extent or 1) for axis in axes)
        for axis in axes:
            facts = facts.entered(Index.of(axis.extent))
        inner = replace(self, loops=loops, facts=facts, in_stage=True)
        return inner if all(axis.extent for axis in axes) else inner.assuming(FALSE)

    def assuming(self, condition: Expr, truth: bool = True) -> Scope:
        return replace(self, assumed=(*self.assumed, (condition, truth)))

    def number(self, node: ast.expr) -> Number:
        value = replace(self, in_stage=False).value(node)
        if isinstance(value, Expr) and is_of_sizes(value):
            return untyped(value)
        number = value_of(value) if isinstance(value, Expr) else value
        if number is None:
            raise Refusal(f"{quote(node)} must be a number that depends only on parameters", node)
        return int(number) if isinstance(number, bool) else number

    def size(self, node: ast.expr) -> int:
        size = self.number(node)
        if isinstance(size, VaryingFloat):
            raise Refusal(f"the size {quote(node)} varies, so it must use integers alone; divide with `//`", node)
        if isinstance(size, Varying):
            return self._varying_size(size, node)
        if size > limits.EXTENT:
            raise Refusal(f"the size {quote(node)} is {size:,}, past the limit of {limits.EXTENT:,}", node)
        if not size >= 0 or size != int(size):
            raise Refusal(f"the size {quote(node)} is {size}, but a size is a whole number, 0 or more", node)
        return int(size)

    def _varying_size(self, size: int, node: ast.expr) -> int:
        try:
            formula(size, [*self.names.sizes.values()])
        except NeedsFixedSize as cause:
            raise Refusal(f"{quote(node)} cannot be a size: {cause}", node) from None
        if least(size) < 0 or capacity(size) > limits.EXTENT:
            raise Refusal(
                f"over the ranges given, the size {quote(node)} may run from {least(size):,} to {capacity(size):,}, "
                f"but a size is from 0 to {limits.EXTENT:,}",
                node,
            )
        return size

    def axes(self, node: ast.expr) -> tuple[Axis, ...]:
        axes: dict[str, Axis] = {}
        for item in items(node):
            match item:
                case ast.Slice(ast.Name(name), ast.expr() as extent, None):
                    if name in axes or name in self.loops or (self.block and name == self.block.steps.name):
                        raise Refusal(f"`{name}` already names a loop here; choose another name", item)
                    axes[name] = Axis(name, self.size(extent))
                case ast.Name(name) if self.block and name == self.block.steps.name and not self.loops:
                    axes[name] = self.block.steps
                case _:
                    raise Refusal(f"write each axis as `name:size`, such as `i:M`, not {quote(item)}", item)
        return tuple(axes.values())

    def value(self, node: ast.expr) -> Value:
        try:
            self.names.meter.spend(1)
            value = self._value(node)
            if isinstance(value, Expr):
                self.names.meter.complexity(value)
            return value
        except Refusal as refusal:
            refusal.place(node)
            raise

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(bool(truth)):
                return TRUE if truth else FALSE
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.Name(name) if name in self.loops:
                if not self.in_stage:
                    raise Refusal(f"a size cannot depend on the loop `{name}`; loop over all and use `… if … else …`")
                return Index.of(name)
            case ast.Name(name):
                return self.names.number(name, self.loops)
            case ast.BinOp(left, op, right) if type(op) in BINARY:
                return self._binary(BINARY[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(ast.Not(), operand):
                return fold(Unary("not", self._condition(operand)))
            case ast.UnaryOp(sign, operand):
                return self.build.unary(_UNARY[type(sign)], self.value(operand))
            case ast.BoolOp(connective, operands):
                return self._and_or(isinstance(connective, ast.And), operands, as_condition=False)
            case ast.Compare(first, ops, rest) if all(type(op) in _COMPARE for op in ops):
                return self._chained_comparison(self.value(first), [_COMPARE[type(op)] for op in ops], rest)
            case ast.IfExp(test, then, otherwise):
                condition = self._condition(test)
                sides = self.assuming(condition).value(then), self.assuming(condition, False).value(otherwise)
                return self.build.select(condition, *sides)
            case ast.Subscript(ast.Name()):
                return self._read(node)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, arguments)
            case ast.Call(ast.Subscript(ast.Name(name), axes), arguments, []):
                return self._reduce(name, axes, arguments)
            case ast.Call(ast.Attribute(ast.Name("extern"))):
                raise Refusal("an extern call is a stage of its own: `S: f32[M, N]`, then `S = extern.sort(A)`")
            case ast.Call(ast.Attribute(attr=name)):
                raise Refusal(f"functions are called by their bare names, as in `{name}(x)`")
        raise Refusal(f"{quote(node)} is not an expression of the language")

    def _binary(self, op: str, a: Value, b: Value) -> Value:
        if self.in_stage and op in ("<<", ">>") and isinstance(a, int) and isinstance(b, int):
            b %= DType.i64.bits  # only in a stage: in a size, a count that wrapped would hide a mistake
        return self.build.binary(op, a, b)

    def _condition(self, node: ast.expr) -> Expr:
        match node:
            case ast.BoolOp(connective, operands):
                return typed(self._and_or(isinstance(connective, ast.And), operands, as_condition=True))
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right) if _is_test(node):
                # `(i > 0) & (i < N)` is NumPy's way to write `and`, and should guard a read just as well.
                return logical("and" if isinstance(op, ast.BitAnd) else "or", *map(self._condition, (left, right)))
        with at(node):
            return self.build.truth(self.value(node))

    def _and_or(self, is_and: bool, operands: list[ast.expr], as_condition: bool) -> Value:
        """Read `a and b` or `a or b`. As in Python, the result is the operand that decides."""
        limits.require(len(operands), limits.NESTING, "operands of one `and` or `or`")
        scope, tested = self, []
        for operand in operands:
            value = scope._condition(operand) if as_condition else scope.value(operand)
            tested.append((value, self.build.truth(value)))
            scope = scope.assuming(tested[-1][1], is_and)
        result = tested.pop()[0]
        for value, truth in reversed(tested):
            if value is truth and isinstance(result, Expr) and result.dtype is DType.bool:
                result = logical("and" if is_and else "or", truth, result)
            else:
                result = self.build.select(truth, *((result, value) if is_and else (value, result)))
            if isinstance(result, Expr):
                self.names.meter.complexity(result)
        return result

    def _chained_comparison(self, left: Value, ops: list[str], operands: list[ast.expr]) -> Expr:
        result: Expr = TRUE
        for op, operand in zip(ops, operands, strict=True):
            right = self.assuming(result).value(operand)
            result, left = logical("and", result, self.build.compare(op, left, right)), right
            self.names.meter.complexity(result)
        return result

    def _call(self, name: str, arguments: list[ast.expr]) -> Value:
        match name, arguments:
            case "pad", [ast.Subscript(ast.Name()) as read, fill]:
                return self._pad(read, self.value(fill))
            case "pad", _:
                raise Refusal("`pad` takes a read and the value outside the tensor, as in `pad(X[i - 1], 0)`")
            case "max" | "min", [_, _, *_]:
                limits.require(len(arguments), limits.NESTING, f"arguments of `{name}`")
                values = [self.value(argument) for argument in arguments]
                if any(isinstance(value, Expr) for value in values):
                    values = [typed(value, dtype) for dtype in [kept_type(*values)] for value in values]
                return reduce(lambda a, b: self.build.binary(name, a, b), values)
            case "atan2", [y, x]:
                return self.build.binary(name, self.value(y), self.value(x))
            case "atan2", _:
                raise Refusal(f"`atan2` takes two arguments, as in `atan2(y, x)`, not {len(arguments)}")
            case _ if name in REDUCERS:
                pair = f", or takes two values, as in `{name}(a, b)`" if name in ("max", "min") else ""
                raise Refusal(f"`{name}` names its axes, as in `{name}[k:K](X[k])`{pair}")
            case _ if name not in _FUNCTIONS and name not in TYPES:
                if name in self.names.tensors:
                    raise Refusal(f"`{name}` is a tensor; read it with square brackets, as `{name}[…]`")
                known = [*_FUNCTIONS, *REDUCERS, "atan2", "pad"]
                raise Refusal(f"unknown function `{name}`{suggest_type_or(name, known)}")
            case _, [argument]:
                value = self.value(argument)
                return self.build.cast(value, TYPES[name]) if name in TYPES else self.build.unary(name, value)
        raise Refusal(f"`{name}` takes one argument, not {len(arguments)}")

    def _reduce(self, reducer: str, subscript: ast.expr, arguments: list[ast.expr]) -> Expr:
        if reducer not in REDUCERS:
            raise Refusal(f"unknown reducer `{reducer}`{suggest(reducer, REDUCERS) or '; use ' + ', '.join(REDUCERS)}")
        axes = self.axes(subscript)
        if len(arguments) != 1 or not axes:
            raise Refusal(f"`{reducer}` takes its axes and then one expression, as in `{reducer}[k:K](X[k])`")
        if REDUCERS[reducer].takes_one_axis and len(axes) > 1:
            raise Refusal(f"`{reducer}` runs over one axis, not {len(axes)}")
        if not REDUCERS[reducer].is_arithmetic and (empty := [axis.name for axis in axes if not axis.extent]):
            raise Refusal(f"`{reducer}` over the empty axis `{empty[0]}` has no value")
        if not REDUCERS[reducer].is_arithmetic and (empty := [axis.name for axis in axes if not least(axis.extent)]):
            raise Refusal(f"`{reducer}` has no value when its axis `{empty[0]}` is empty, and the range allows that")
        return reduction(REDUCERS[reducer], axes, self.over(axes).value(arguments[0]))

    def _subscripts(self, node: ast.Subscript) -> tuple[Tensor, list[Expr]]:
        assert isinstance(node.value, ast.Name)
        if node.value.id in REDUCERS and node.value.id not in self.names.tensors:
            self.axes(node.slice)
            raise Refusal(f"{quote(node)} needs its expression in parentheses after it", node)
        with at(node):
            tensor = self._tensor(node.value.id)
        if len(given := items(node.slice)) != len(tensor.shape):
            axes, indices = counted(len(tensor.shape), "axis", "axes"), counted(len(given), "index", "indices")
            raise Refusal(f"`{tensor.name}` has {axes}, but {quote(node)} gives {indices}", node)
        values = []
        for item in given:
            with at(item):
                value = typed(self.value(item))
            if value.dtype.is_float:
                raise Refusal(f"the index {quote(item)} is a float; use `//` to divide, or `i64(…)` to truncate", item)
            values.append(as_position(value))
        return tensor, values

    def _tensor(self, name: str) -> Tensor:
        if not self.block or name not in self.block.positions or name in self.names.tensors:
            return self.names.tensor(name)
        if name not in self.names.declared:
            raise Refusal(f"`{name}` is read before it is assigned, so declare it above, as in `{name}: f32[T, N]`")
        if len(self.names.declared[name].shape) <= self.block.positions[name]:
            raise Refusal(f"`{name}` is declared with fewer axes than its stage has")
        return self.names.declared[name]

    def _require_computed(self, node: ast.expr, tensor: Tensor, indices: list[Index]) -> None:
        if self.block and tensor.name in self.block.positions:
            is_above = tensor.name in self.names.tensors
            lag = self.block.lag(tensor.name, indices) - (not is_above)
            if range_if_unsafe(lag, 1 << 63, self.facts, self.assumed, self.names.meter):
                raise self.block.too_late(node, tensor.name, is_above)

    def _read(self, node: ast.Subscript) -> Expr:
        tensor, values = self._subscripts(node)
        meter, indices = self.names.meter, []
        for axis, (value, extent) in enumerate(zip(values, tensor.shape, strict=True)):
            gathered = meter.complexity(value).has_read
            index = clamped(value, 0, larger(extent - 1, 0)) if gathered else Index.of(value)
            if reach := range_if_unsafe(Index.of(0) if gathered else index, extent, self.facts, self.assumed, meter):
                inside = f"which runs from 0 to {extent - 1}" if extent else "which is empty"
                raise Refusal(
                    f"{quote(node)} may read outside `{tensor.name}`: its index reaches {reach[0]} to {reach[1]} on "
                    f"axis {axis}, {inside}; guard the read with `if`, or use `pad`"
                )
            indices.append(index)
        self._require_computed(node, tensor, indices)
        return Read(tensor.name, tuple(indices), tensor.dtype)

    def _pad(self, node: ast.Subscript, fill: Value) -> Expr:
        tensor, values = self._subscripts(node)
        # An unbounded index is clamped to one place outside the axis, so that the bounds test cannot overflow.
        indices = [self.build.as_index(v) or clamped(v, -1, n) for v, n in zip(values, tensor.shape, strict=True)]
        self._require_computed(node, tensor, indices)
        return padded(tensor, indices, fill)


def suggest_type_or(name: str, others: list[str]) -> str:
    """Like `suggest`, but it offers only types of the same kind, which is the first letter: `c64` is not `i64`."""
    if spellings := [spelling for spelling, dtype in TYPES.items() if dtype.numpy_name == name]:
        return f"; did you mean `{spellings[0]}`?"
    return suggest(name, [*others, *(spelling for spelling in TYPES if spelling[0] == name[0].lower())])


def _is_test(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        return _is_test(node.left) and _is_test(node.right)
    return isinstance(node, ast.Compare)
