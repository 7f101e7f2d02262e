"""Stages, expressions and loop nests as text for people."""

from compiler.ir.expr import (
    Atom,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Pad,
    Quotient,
    Read,
    Select,
    Unary,
)
from compiler.ir.loops import (
    Allocate,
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
from compiler.ir.program import ExternCall, Tensor
from compiler.schedule.bounds import infer_nests
from compiler.schedule.state import Stage, State, Total


def format_stages(state: State) -> str:
    nests = infer_nests(state)
    lines = [f"input {_declaration(tensor)}" for tensor in state.program.inputs]
    for stage in state.stages:
        outputs = ", ".join(map(_declaration, stage.outputs))
        if isinstance(stage, ExternCall):
            lines.append(f"stage {outputs} = extern.{stage.function}({', '.join(stage.inputs)})")
            continue
        place = f", at {stage.attached[1]} of {stage.attached[0]}" if stage.attached else ""
        lines += [f"stage {outputs}{place}", f"    {_formula(stage)}"]
        for loop in stage.loops:
            notes = ["reduction" * loop.reduces, loop.kind.value * (loop.kind is not LoopKind.serial), loop.binding]
            lines.append(
                "    " + ", ".join(filter(None, [f"loop {loop.name}: {nests[stage.name].extents[loop.name]}", *notes]))
            )
    return "\n".join([*lines, f"output {', '.join(state.program.outputs)}\n"])


def format_body(body: Body, depth: int = 1) -> str:
    indent, text = "    " * depth, ""
    for stmt in body:
        match stmt:
            case For(variable, _, stop, inner, kind):
                word = "range" if kind is LoopKind.serial else kind.value
                text += f"{indent}for {variable} in {word}({format_expr(stop)}):\n{format_body(inner, depth + 1)}"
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
            case Prefetch(place):
                text += f"{indent}prefetch({format_expr(place)})\n"
            case CallExtern(call, buffers):
                text += f"{indent}extern.{call.function}({', '.join(buffer.name for buffer in buffers)})\n"
    return text


def format_expr(expr: Expr) -> str:
    match expr:
        case Const(value):
            return f"{value:.9g}" if isinstance(value, float) else str(value)
        case Index(terms, offset):
            parts = [(c, _atom(atom) if abs(c) == 1 else f"{abs(c)} * {_atom(atom)}") for atom, c in terms]
            parts.sort(key=lambda part: -abs(part[0]))
            parts += [(offset, str(abs(offset)))] if offset or not terms else []
            text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
            return text[3:] if text[1] == "+" else f"-{text[3:]}"
        case Read(tensor, indices):
            return f"{tensor}[{', '.join(map(format_expr, indices)) or '()'}]"
        case Pad(tensor, indices, dtype, _, fill):
            return f"pad({format_expr(Read(tensor, indices, dtype))}, {format_expr(fill)})"
        case Load(buffer, offset, block, lanes):
            table = "" if block is None else f"[{format_expr(block)}]"
            return f"{buffer.name}{table}[{format_expr(offset)}{f' : +{lanes}' * (lanes > 1)}]"
        case Cast(value, dtype):
            return f"{dtype.name}({format_expr(value)})"
        case Unary(op, value):
            return f"{op}({format_expr(value)})"
        case Binary("min" | "max" as op, a, b):
            return f"{op}({format_expr(a)}, {format_expr(b)})"
        case Compare(">=", Index(terms, offset), Index((), 0)) if terms and all(c < 0 for _, c in terms):
            return f"{format_expr(-Index(terms))} < {offset + 1}"
        case Binary(op, a, b) | Compare(op, a, b):
            return f"{_operand(a)} {op} {_operand(b)}"
        case Select(condition, then, otherwise):
            return f"{_operand(then)} if {format_expr(condition)} else {_operand(otherwise)}"
        case Total(position):
            return f"total{position or ''}"
        case FractionProduct(a, b):
            return f"fraction_product({format_expr(a)}, {format_expr(b)})"
        case Exchange(value, distance):
            return f"exchange({format_expr(value)}, {distance})"
        case Local(name):
            return name
        case Broadcast(value):
            return format_expr(value)
        case Shuffle(a, _, chosen):
            return f"{_operand(a)}[{chosen[0]}{f':{chosen[-1] + 1}' * (len(chosen) > 1)}]"
    raise AssertionError(f"no text for {expr}")


def _operand(expr: Expr) -> str:
    is_call = isinstance(expr, Binary) and expr.op in ("min", "max")
    is_sum = isinstance(expr, Index) and len(expr.terms) + bool(expr.offset) > 1
    return (
        f"({format_expr(expr)})"
        if is_sum or (isinstance(expr, Binary | Compare | Select) and not is_call)
        else format_expr(expr)
    )


def _atom(atom: Atom) -> str:
    if isinstance(atom, str):
        return atom
    if isinstance(atom, Opaque):
        return _operand(atom.value)
    return f"({_operand(atom.value)} {'//' if isinstance(atom, Quotient) else '%'} {atom.divisor})"


def _declaration(tensor: Tensor) -> str:
    shape = f"{tensor.dtype.name}[{', '.join(map(str, tensor.shape)) or '()'}]"
    return f"{tensor.name}: {f'const[{shape}]' if tensor.const else shape}"


def _formula(stage: Stage) -> str:
    text = f"[{', '.join(axis.name for axis in stage.axes) or '()'}] = {', '.join(map(format_expr, stage.results))}"
    if stage.reduction:
        axes = ", ".join(axis.name for axis in stage.reduction.axes)
        text += f", where total = {stage.reduction.reducer.name}[{axes}]({format_expr(stage.terms[0])})"
    return text
