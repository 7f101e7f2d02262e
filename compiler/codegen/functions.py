"""Prints a kernel's functions: the two that it exports, and those that its parallel loops become."""

from collections.abc import Sequence
from textwrap import indent

from compiler.codegen.expressions import ExpressionPrinter, Scope
from compiler.codegen.interface import SYMBOL, prepare_signature, run_signature
from compiler.codegen.memory import Memory
from compiler.codegen.prelude import Prelude
from compiler.codegen.statements import BodyPrinter
from compiler.codegen.value_types import I64
from compiler.ir.loops import Body, For, Kernel, Space

_CLAIMS_A_TASK = 16
_LINE_WIDTH = 120

_SHARES = """\
/* The iterations of a parallel loop that one task starts with. Each lies in a cache line of its own. */
typedef struct {{ i64 next, stop; }} {aligned} tw_share;

{outlined} void tw_launch(
    tw_parallel_for parallel_for, tw_task task, void *closure, tw_share *shares, i64 tasks, i64 start, i64 count) {{
  for (i64 t = 0; t < tasks; t++) {{
    shares[t].next = start;
    shares[t].stop = start += count / tasks + (t < count % tasks);
  }}
  if (parallel_for) parallel_for(task, closure, tasks);
  else task(closure, 0);
}}

/* Takes up to `count` iterations. Looking first spares the owner's cache line once there are none left. */
{inline} int tw_claim(tw_share *share, i64 count, i64 *start, i64 *stop) {{
  if ({look} >= share->stop) return 0;
  *start = {take};
  *stop = *start + count < share->stop ? *start + count : share->stop;
  return *start < *stop;
}}
"""

_TASK = """\
typedef struct {{
  tw_share shares[{tasks}];
{fields}}} {name}_closure;

/* Works through its own share, then helps with the others. */
static void {name}_task(void *closure, i64 task) {{
  {name}_closure *c = closure;
  for (i64 turn = task, start, stop; turn < task + {tasks}; turn++)
    while (tw_claim(&c->shares[turn % {tasks}], {chunk}, &start, &stop))
{call};
}}
"""


def listing(opening: str, items: Sequence[str]) -> str:
    """A call or a signature, with one item a line if it is long."""
    text = f"{opening}({', '.join(items)})"
    return text if len(text) < _LINE_WIDTH - 8 else f"{opening}(\n    " + ",\n    ".join(items) + ")"


class FunctionPrinter:
    def __init__(self, kernel: Kernel, prelude: Prelude, expressions: type[ExpressionPrinter]) -> None:
        self._expressions = expressions
        self._kernel, self._prelude, self._words = kernel, prelude, prelude.dialect.words
        self._functions: list[str] = []
        self._externs: dict[str, str] = {}
        self._loops = 0

    def text(self) -> str:
        self._prelude.spell(I64)
        self._entry("prepare", self._kernel.prepare, prepare_signature(SYMBOL), {})
        self._entry("run", self._kernel.run, run_signature(SYMBOL), {"parallel_for": "tw_parallel_for parallel_for"})
        return "\n".join([*(f"{source.strip()}\n" for source in self._externs.values()), *self._functions])

    def _entry(self, name: str, body: Body, signature: str, passed_on: dict[str, str]) -> None:
        if not body:
            self._functions.append(f"{signature} {{}}\n")
            return
        memory = Memory(self._kernel, self._prelude, preparing=name == "prepare")
        printer = BodyPrinter(self._prelude, memory, Scope(memory.names.copy()), self._expressions, self._launch)
        printer.body(body)
        self._define(f"tw_{name}", printer, list(passed_on.values()))
        buffers = printer.buffers.values()
        arrays = "".join(f"{memory.array(b)};\n" for b in buffers if memory.homes[b.name].space is Space.stack)
        call = listing(f"tw_{name}", [*map(memory.address, buffers), *passed_on])
        self._functions.append(f"{signature} {{\n{indent(arrays + call, '  ')};\n}}\n")

    def _define(self, name: str, printer: BodyPrinter, further_parameters: list[str]) -> None:
        printer.fence()
        parameters = printer.memory.parameters(printer.buffers.values()) + further_parameters
        signature = listing(f"{self._words['outlined']} void {name}", parameters or ["void"])
        self._functions.append(f"{signature} {{\n{printer.text()}}}\n")
        self._externs |= printer.externs

    def _launch(self, caller: BodyPrinter, loop: For) -> bool:
        count = loop.stop.offset - loop.start.offset
        tasks = min(self._kernel.threads, count)
        if tasks <= 1:
            return False
        if not self._loops:
            self._functions.append(self._shares())
        self._loops += 1
        name, memory, scope = f"tw_loop{self._loops}", caller.memory, caller.scope

        captured = {code.text: code.type.name for code in (*scope.variables.values(), *scope.locals.values())}
        declarations = [f"{type} {identifier}" for identifier, type in captured.items()]
        printer = BodyPrinter(self._prelude, memory, scope, self._expressions)
        printer.loop(loop, "start", "stop")
        self._define(name, printer, [*declarations, "i64 start", "i64 stop"])

        buffers = list(printer.buffers.values())
        pointers = [caller.pointer(buffer) for buffer in buffers]
        fields = [memory.pointer_type(buffer) + pointer for buffer, pointer in zip(buffers, pointers, strict=True)]
        arguments = [
            f"({memory.pointer_type(buffer)})((char *)c->{pointer} + task * {self._kernel.task_bytes})"
            if memory.homes[buffer.name].space is Space.task
            else f"c->{pointer}"
            for buffer, pointer in zip(buffers, pointers, strict=True)
        ]
        call = listing(name, [*arguments, *(f"c->{identifier}" for identifier in captured), "start", "stop"])
        self._functions.append(
            _TASK.format(
                name=name,
                tasks=tasks,
                chunk=-(-count // (tasks * _CLAIMS_A_TASK)),
                fields="".join(f"  {field};\n" for field in fields + declarations),
                call=indent(call, "      "),
            )
        )

        closure = scope.names.fresh("closure")
        caller.line(f"{name}_closure {closure};")
        for identifier in (*pointers, *captured):
            caller.line(f"{closure}.{identifier} = {identifier};")
        caller.fence()
        extent = f"{tasks}, {loop.start.offset}, {count}"
        caller.line(f"tw_launch(parallel_for, {name}_task, &{closure}, {closure}.shares, {extent});")
        return True

    def _shares(self) -> str:
        return _SHARES.format(
            aligned=self._words["aligned"].format(self._prelude.dialect.machine.line_bytes),
            outlined=self._words["outlined"],
            inline=self._words["inline"],
            look=self._words["atomic_load"].format("&share->next"),
            take=self._words["atomic_add"].format("&share->next", "count"),
        )
