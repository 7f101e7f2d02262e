"""Shows a scheduled program's stages and its loop nests to people. Unlike a definition, this text is never parsed."""

from compiler.ir.expr import ZERO, Compare, Expr, Index
from compiler.ir.loops import (
    Allocate,
    Await,
    Barrier,
    Body,
    Broadcast,
    CallExtern,
    Exchange,
    For,
    FractionProduct,
    If,
    Launch,
    Let,
    Load,
    Local,
    LoopKind,
    Prefetch,
    Shuffle,
    Store,
)
from compiler.ir.program import ExternCall
from compiler.printer import ATOM, FormulaPrinter, Spelling, declaration, listed
from compiler.schedule.bounds import infer_nests
from compiler.schedule.state import Stage, State, Total


def format_stages(state: State) -> str:
    nests = infer_nests(state)
    lines = [f"input {declaration(tensor)}" for tensor in state.program.inputs]
    for stage in state.stages:
        outputs = ", ".join(map(declaration, stage.outputs))
        if isinstance(stage, ExternCall):
            lines.append(f"stage {outputs} = extern.{stage.function}({', '.join(stage.inputs)})")
            continue
        place = f", at {stage.attached[1]} of {stage.attached[0]}" if stage.attached else ""
        if steps := stage.recurrence:
            place = f", step by step {'back ' * steps.is_reversed}along {steps.axis}"
            place += "".join(f", {size} of {axis} at a time" for axis, size in stage.batches)
        lines += [f"stage {outputs}{place}", f"    {_formula(stage)}"]
        for loop in stage.loops:
            notes = ["reduction" * loop.reduces, loop.kind.value * (loop.kind is not LoopKind.serial), loop.binding]
            notes.append("narrowed" * loop.narrowed)
            lines.append(
                "    " + ", ".join(filter(None, [f"loop {loop.name}: {nests[stage.name].stops[loop.name]}", *notes]))
            )
    return "\n".join([*lines, f"output {', '.join(state.program.outputs)}\n"])


def format_body(body: Body, depth: int = 1) -> str:
    indent, text = "    " * depth, ""
    for stmt in body:
        match stmt:
            case For(variable, start, stop, inner, kind):
                word = "range" if kind is LoopKind.serial else kind.value
                ends = ", ".join(map(format_expr, [stop] if start == ZERO else [start, stop]))
                text += f"{indent}for {variable} in {word}({ends}):\n{format_body(inner, depth + 1)}"
            case If(condition, then, otherwise):
                text += f"{indent}if {format_expr(condition)}:\n{format_body(then, depth + 1)}"
                text += f"{indent}else:\n{format_body(otherwise, depth + 1)}" if otherwise else ""
            case Allocate(buffer, inner, in_registers):
                text += (
                    f"{indent}{buffer.name}: {buffer.dtype.name}[{buffer.size}]{'  # in registers' * in_registers}\n"
                )
                text += format_body(inner, depth)
            case Store(target, value) | Let(target, value):
                text += f"{indent}{format_expr(target)} = {format_expr(value)}\n"
            case Launch(_, _, inner):
                text += f"{indent}launch:\n{format_body(inner, depth + 1)}" if inner else ""
            case Await(pending):
                text += f"{indent}await(pending={pending})\n"
            case Barrier():
                text += f"{indent}barrier()\n"
            case Prefetch(place):
                text += f"{indent}prefetch({format_expr(place)})\n"
            case CallExtern(call, buffers):
                text += f"{indent}extern.{call.function}({', '.join(buffer.name for buffer in buffers)})\n"
    return text


class _LoopPrinter(FormulaPrinter):
    """Adds the nodes that schedules and lowering make, and leaves out the types of constants."""

    def number(self, constant: Expr) -> Spelling:
        text, binding = super().number(constant)
        return text.removesuffix(".0"), binding

    def typed_number(self, constant: Expr) -> Spelling:
        return self.number(constant)

    def spell(self, expr: Expr) -> Spelling:
        match expr:
            case Compare(">=", Index(terms, offset), Index((), 0)) if terms and all(c < 0 for _, c in terms):
                return super().spell(Compare("<", -Index(terms), Index.of(offset + 1)))
            case Load(buffer, offset, block, lanes):
                table = "" if block is None else f"[{self.index(block)}]"
                return f"{buffer.name}{table}[{self.index(offset)}{f' : +{lanes}' * (lanes > 1)}]", ATOM
            case Total(position):
                return f"total{position or ''}", ATOM
            case FractionProduct(a, b):
                return f"fraction_product({self.text(a)}, {self.text(b)})", ATOM
            case Exchange(value, distance):
                return f"exchange({self.text(value)}, {distance})", ATOM
            case Local(name):
                return name, ATOM
            case Broadcast(value):
                return self.spell(value)
            case Shuffle(a, _, chosen):
                return f"{self.text(a, ATOM)}[{chosen[0]}{f':{chosen[-1] + 1}' * (len(chosen) > 1)}]", ATOM
        return super().spell(expr)


format_expr = _LoopPrinter().index


def _formula(stage: Stage) -> str:
    text = f"[{listed(axis.name for axis in stage.axes)}] = {', '.join(map(format_expr, stage.results))}"
    if stage.reduction:
        axes = ", ".join(axis.name for axis in stage.reduction.axes)
        text += f", where total = {stage.reduction.reducer.name}[{axes}]({format_expr(stage.terms[0])})"
    return text
