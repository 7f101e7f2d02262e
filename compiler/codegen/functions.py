"""Prints a kernel's functions: the two that it exports, and those that its cases and parallel loops become."""

from collections.abc import Sequence
from functools import partial
from textwrap import indent

from compiler.codegen.expressions import ExpressionPrinter, Scope
from compiler.codegen.interface import SYMBOL, prepare_signature, run_signature
from compiler.codegen.memory import Memory
from compiler.codegen.prelude import Prelude
from compiler.codegen.statements import BodyPrinter
from compiler.codegen.tasks import tasks_for
from compiler.codegen.value_types import I64
from compiler.ir.expr import Index
from compiler.ir.loops import Body, For, Kernel, Space
from compiler.ir.sizes import capacity, extent_of, smaller, varies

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
  tw_share shares[{most_tasks}];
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


def _block(statements: str) -> str:
    return f"{{\n{indent(statements, '  ')}}}" if statements else "{}"


class FunctionPrinter:
    def __init__(self, kernel: Kernel, prelude: Prelude, expressions: type[ExpressionPrinter]) -> None:
        self._cases, self._sizes, self._expressions = kernel.cases or (kernel,), kernel.sizes, expressions
        self._prelude, self._words = prelude, prelude.dialect.words
        self._functions: list[str] = []
        self._externs: dict[str, str] = {}
        self._loops = 0

    def text(self) -> str:
        self._prelude.spell(I64)
        self._export(prepare_signature(SYMBOL), self._prepare())
        self._export(run_signature(SYMBOL), self._run())
        return "\n".join([*(f"{source.strip()}\n" for source in self._externs.values()), *self._functions])

    def _export(self, signature: str, body: str) -> None:
        self._functions.append(f"{signature} {_block(body)}\n")

    def _prepare(self) -> str:
        calls = [self._phase(f"prepare{n or ''}", kernel, kernel.prepare, True) for n, kernel in enumerate(self._cases)]
        return calls[0] if len(calls) == 1 else "".join(f"{_block(call)}\n" for call in calls if call)

    def _run(self) -> str:
        calls = [self._phase(f"run{n or ''}", kernel, kernel.run, False) for n, kernel in enumerate(self._cases)]
        if not self._sizes or not any(calls):
            return calls[0]
        first = self._cases[0]
        text = f"const i64 *sizes = (const i64 *)args[{len(first.inputs + first.outputs)}];\n"
        if len(calls) == 1:
            return text + calls[0]
        tests = [f"if ({self._holds(kernel)}) " for kernel in self._cases[:-1]]
        return text + " else ".join(test + _block(call) for test, call in zip([*tests, ""], calls, strict=True)) + "\n"

    def _holds(self, case: Kernel) -> str:
        tests = []
        for position, (own, whole) in enumerate(zip(case.sizes, self._sizes, strict=True)):
            tests += [f"sizes[{position}] >= {own.low}"] * (own.low > whole.low)
            tests += [f"sizes[{position}] <= {own.high}"] * (own.high < whole.high)
        return " && ".join(tests) or "1"

    def _phase(self, name: str, kernel: Kernel, body: Body, preparing: bool) -> str:
        """Define a function for the body, and give the statements that call it."""
        if not body:
            return ""
        memory = Memory(kernel, self._prelude, preparing)
        scope = Scope(memory.names.copy())
        passed_on = {} if preparing else {"parallel_for": "tw_parallel_for parallel_for"}
        for position, size in enumerate(() if preparing else kernel.sizes):
            passed_on[f"sizes[{position}]"] = scope.declare(size, self._prelude)
        printer = BodyPrinter(self._prelude, memory, scope, self._expressions, partial(self._launch, kernel))
        printer.body(body)
        self._define(f"tw_{name}", printer, list(passed_on.values()))
        buffers = printer.buffers.values()
        arrays = "".join(f"{memory.array(b)};\n" for b in buffers if memory.homes[b.name].space is Space.stack)
        return f"{arrays}{listing(f'tw_{name}', [*map(memory.address, buffers), *passed_on])};\n"

    def _define(self, name: str, printer: BodyPrinter, further_parameters: list[str]) -> None:
        printer.fence()
        parameters = printer.memory.parameters(printer.buffers.values()) + further_parameters
        signature = listing(f"{self._words['outlined']} void {name}", parameters or ["void"])
        self._functions.append(f"{signature} {{\n{printer.text()}}}\n")
        self._externs |= printer.externs

    def _launch(self, kernel: Kernel, caller: BodyPrinter, loop: For) -> bool:
        count = extent_of(loop.stop - loop.start)
        tasks = min(tasks_for(loop, kernel.threads), capacity(count))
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
            f"({memory.pointer_type(buffer)})((char *)c->{pointer} + task * {kernel.task_bytes})"
            if memory.homes[buffer.name].space is Space.task
            else f"c->{pointer}"
            for buffer, pointer in zip(buffers, pointers, strict=True)
        ]
        call = listing(name, [*arguments, *(f"c->{identifier}" for identifier in captured), "start", "stop"])
        plan = {"tasks": smaller(count, tasks), "chunk": -(-count // (tasks * _CLAIMS_A_TASK))}
        varying = [field for field, value in plan.items() if varies(value)]
        self._functions.append(
            _TASK.format(
                name=name,
                most_tasks=tasks,
                **{field: f"c->{field}" if field in varying else value for field, value in plan.items()},
                fields="".join(f"  {field};\n" for field in [*fields, *declarations, *(f"i64 {v}" for v in varying)]),
                call=indent(call, "      "),
            )
        )

        closure = scope.names.fresh("closure")
        caller.line(f"{name}_closure {closure};")
        for identifier in (*pointers, *captured):
            caller.line(f"{closure}.{identifier} = {identifier};")
        for field in varying:
            caller.line(f"{closure}.{field} = {caller.expressions.index(Index.of(plan[field]))};")
        caller.fence()
        pool, used = "parallel_for", str(tasks)
        if "tasks" in varying:  # a lone task runs on this thread
            pool, used = f"{closure}.tasks > 1 ? parallel_for : 0", f"{closure}.tasks"
        extent = f"{used}, {loop.start.offset}, {caller.expressions.index(Index.of(count))}"
        caller.line(f"tw_launch({pool}, {name}_task, &{closure}, {closure}.shares, {extent});")
        return True

    def _shares(self) -> str:
        return _SHARES.format(
            aligned=self._words["aligned"].format(self._prelude.dialect.machine.line_bytes),
            outlined=self._words["outlined"],
            inline=self._words["inline"],
            look=self._words["atomic_load"].format("&share->next"),
            take=self._words["atomic_add"].format("&share->next", "count"),
        )
