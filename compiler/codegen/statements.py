"""Prints the body of one function."""

from collections.abc import Callable

from compiler.codegen.code import ATOM, PREFIX, Code
from compiler.codegen.expressions import ExpressionPrinter, Scope
from compiler.codegen.memory import Memory
from compiler.codegen.prelude import Prelude
from compiler.codegen.value_types import I64, TRUTH
from compiler.ir.expr import Expr, Index, variables, walk
from compiler.ir.loops import (
    Allocate,
    Assign,
    Await,
    Barrier,
    Body,
    Buffer,
    CallExtern,
    For,
    If,
    Let,
    Load,
    Local,
    LoopKind,
    Prefetch,
    Space,
    Store,
)

_INDENT = "  "
_FENCE = "tw_fence();"


class BodyPrinter:
    """`launch` is given each parallel loop, and returns false if it should be printed as a plain one."""

    def __init__(
        self,
        prelude: Prelude,
        memory: Memory,
        scope: Scope,
        expressions: Callable[[Prelude, Scope, Callable[[Buffer], str]], ExpressionPrinter],
        launch: "Callable[[BodyPrinter, For], bool]" = lambda *_: False,
    ) -> None:
        self.prelude, self.memory, self._launch = prelude, memory, launch
        self.expressions = expressions(prelude, scope, self.pointer)
        self.operations = self.expressions.operations
        self.buffers: dict[str, Buffer] = {}  # those that the function needs from its caller
        self.externs: dict[str, str] = {}  # source by symbol
        self._declared: set[str] = set()  # stack buffers in scope
        self._lines: list[str] = []
        self._margin = _INDENT
        self._streams = False
        self._hoisted: dict[str, dict[Expr, tuple[Code, Code]]] = {}  # by open loop: each division's name and value
        self._divisions = 0
        self.expressions.hoisted = self._hoist

    @property
    def scope(self) -> Scope:
        return self.expressions.scope

    def line(self, text: str) -> None:
        self._lines.append(f"{self._margin}{text}\n")

    def fence(self) -> None:
        """Mark a place where other threads may start to read what this one has stored."""
        self.line(_FENCE)

    def text(self) -> str:
        if not self._streams:
            return "".join([line for line in self._lines if not line.endswith(f"{_FENCE}\n")])
        self.prelude.helper("fence", TRUTH)
        return "".join(self._lines)

    def pointer(self, buffer: Buffer) -> str:
        name = buffer.name
        known = self.buffers.get(name)
        if known is not buffer and name not in self._declared and (known is None or known.size < buffer.size):
            self.buffers[name] = buffer
        return self.memory.identifiers[name]

    def body(self, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Assign():
                    local = self.scope.locals[stmt.local.name]
                    value = (self.expressions.pinned if stmt.pinned else self.expressions.print)(stmt.value)
                    self.line(f"{local.text} = {self.operations.convert(value, local.type).text};")
                case Let():
                    value = (self.expressions.pinned if stmt.pinned else self.expressions.print)(stmt.value)
                    identifier = self.scope.names.fresh(stmt.local.name)
                    self.scope.locals[stmt.local.name] = Code(identifier, ATOM, value.type)
                    self.line(f"{self.prelude.spell(value.type)} {identifier} = {value.text};")
                case Store():
                    self._store(stmt)
                case For():
                    if stmt.kind is not LoopKind.parallel or not self._launch(self, stmt):
                        self.loop(stmt, self.expressions.index(stmt.start), self.expressions.index(stmt.stop))
                case If():
                    self._branch(stmt)
                case Allocate():
                    self._allocate(stmt)
                case Prefetch():
                    self._prefetch(stmt.place, stmt.is_early)
                case Barrier():
                    self.line(self.operations.words["wait"])
                case Await():
                    self.wait_for_copies(stmt.pending)
                case CallExtern():
                    self._call(stmt)

    def wait_for_copies(self, pending: int) -> None:
        """Where every store is done at once, there is nothing to wait for."""

    def loop(self, loop: For, start: str, stop: str) -> None:
        """Print `loop` over a range that lies within its own."""
        facts, scope = self.scope.facts, self.scope.inner()
        variable, type = scope.names.fresh(loop.variable), self.expressions.index_type(loop.start, loop.stop)
        scope.variables[loop.variable] = Code(variable, ATOM, type)
        scope.facts = facts.within(loop.variable, facts.bounds(loop.start)[0], facts.bounds(loop.stop)[1] - 1)
        self.line(f"for ({self.prelude.spell(type)} {variable} = {start}; {variable} < {stop}; {variable}++) {{")
        self._loop_body(loop, scope)
        self.line("}")

    def _loop_body(self, loop: For, scope: Scope) -> None:
        head, outer = len(self._lines), self._hoisted
        self._hoisted = outer | {loop.variable: {}}
        self._nested(loop.body, scope)
        self._lines[head:head] = [
            f"{self._margin}{_INDENT}{self.prelude.spell(name.type)} {name.text} = {value.text};\n"
            for name, value in self._hoisted[loop.variable].values()
        ]
        self._hoisted = outer

    def _hoist(self, division: Expr, value: Code) -> Code:
        """Work it out at the head of the last loop that it depends on. A C compiler dare not move a division."""
        used = variables(division)
        loop = next((name for name in reversed(self.scope.variables) if name in used), None)
        if loop not in self._hoisted or any(isinstance(node, Load | Local) for node in walk(division)):
            return value
        if division not in self._hoisted[loop]:
            self._divisions += 1
            self._hoisted[loop][division] = Code(f"tw_part{self._divisions}", ATOM, value.type), value
        return self._hoisted[loop][division][0]

    def _nested(self, body: Body, scope: Scope, margin: str = _INDENT) -> None:
        outer = self.scope, self._margin
        self.expressions.scope, self._margin = scope, self._margin + margin
        self.body(body)
        self.expressions.scope, self._margin = outer

    def _branch(self, branch: If, opening: str = "if") -> None:
        self.line(f"{opening} ({self.expressions.print(branch.condition).text}) {{")
        self._nested(branch.then, self.scope.inner())
        match branch.otherwise:
            case (If() as chained,):
                return self._branch(chained, "} else if")
            case (_, *_):
                self.line("} else {")
                self._nested(branch.otherwise, self.scope.inner())
        self.line("}")

    def _allocate(self, allocate: Allocate) -> None:
        buffer, scope = allocate.buffer, self.scope.inner()
        if self.memory.homes[buffer.name].space is not Space.stack:
            scope.names = self.scope.names  # there are no braces, so its identifiers stay taken
            return self._nested(allocate.body, scope, "")
        outer, self._declared = self._declared, self._declared | {buffer.name}
        self.line("{")
        self.line(f"{_INDENT}{self.memory.array(buffer)};")
        self._nested(allocate.body, scope)
        self.line("}")
        self._declared = outer

    def _store(self, store: Store) -> None:
        if store.place.active != 0:
            self._streams |= store.streaming and store.place.lanes > 1
            self.line(self.expressions.store(store.place, store.value, store.streaming))

    def _prefetch(self, place: Load, is_early: bool) -> None:
        """Made an integer, the pointer would escape, and loads through it could no longer leave their loops."""
        u64 = self.prelude.spell(I64.unsigned)
        offset = self.expressions.print(place.offset).at(PREFIX)
        address = f"(const char *){self.expressions.block(place)} + {offset} * {place.dtype.bytes}"
        prefetch = self.operations.words["early_prefetch" if is_early else "prefetch"].format(address)
        if place.block is not None:
            block = self.expressions.print(place.block).at(PREFIX)
            blocks = self.expressions.index(Index.of(self.memory.table_sizes[place.buffer.name]))
            prefetch = f"if (({u64}){block} < {blocks}) {prefetch}"
        self.line(prefetch)

    def _call(self, stmt: CallExtern) -> None:
        self.externs[stmt.call.symbol] = stmt.call.source
        self.line(f"{stmt.call.symbol}({', '.join(f'(void *){self.pointer(buffer)}' for buffer in stmt.buffers)});")
        self.line(self.operations.words["barrier"])  # the next one may reuse its memory with other types
