"""Hashes of a program that ignore its names. Stored kernels are found by them, so they must never change."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256

from compiler.ir.expr import (
    Atom,
    Binary,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Pad,
    Product,
    Quotient,
    Read,
    Reduce,
    Size,
    Unary,
)
from compiler.ir.program import Compute, ExternCall, Program, Tensor
from compiler.ir.sizes import Varying
from compiler.narrowing import at_capacity


def computation_key(program: Program) -> str:
    """Equal for programs that differ only in their names."""
    return _key(program, exact=True)


def family_key(program: Program) -> str:
    """Equal for programs of one structure, whatever their sizes, strides, padding, constants and layouts."""
    return _key(at_capacity(program), exact=False)


def _key(program: Program, exact: bool) -> str:
    writer = _Writer({name: position for position, name in enumerate(program.tensors)}, program.sizes, exact)
    parts = [
        *map(writer.tensor, program.inputs),
        *map(writer.stage, program.stages),
        str([writer.tensors[name] for name in program.outputs]),
        *(f"{size.low}..{size.high}" for size in program.sizes),
    ]
    return sha256("\n".join(parts).encode()).hexdigest()


@dataclass(frozen=True)
class _Writer:
    """Writes the text to be hashed, with each tensor and loop numbered by its position instead of named."""

    tensors: Mapping[str, int]
    sizes: tuple[Size, ...]
    exact: bool

    def tensor(self, tensor: Tensor) -> str:
        shape = tuple(map(self.extent, tensor.shape))
        text = f"{'const ' * tensor.const}{tensor.dtype.value}{shape if self.exact else len(tensor.shape)}"
        if self.exact and (layout := tensor.layout):
            text += str([[self.expr(index, layout.axes) for index in side] for side in (layout.table, layout.block)])
        return text

    def extent(self, extent: int) -> int | str:
        return self.expr(extent.length, ()) if isinstance(extent, Varying) else extent

    def stage(self, stage: Compute | ExternCall) -> str:
        outputs = ",".join(map(self.tensor, stage.outputs))
        if isinstance(stage, Compute):
            if stage.recurrence:
                outputs += f" {'back along' if stage.recurrence.is_reversed else 'along'} {stage.step_position}"
            return f"{outputs}={self.expr(stage.body, tuple(axis.name for axis in stage.axes))}"
        source = stage.source.replace(stage.symbol, "") if self.exact else stage.function
        return f"{outputs}=extern{[self.tensors[name] for name in stage.inputs]}{source!r}"

    def expr(self, expr: Expr, loops: tuple[str, ...]) -> str:
        children = expr.children()
        match expr:
            case Index(terms, offset) if self.exact:
                return f"({'+'.join(sorted(f'{factor}*{self.atom(atom, loops)}' for atom, factor in terms))}+{offset})"
            case Index():
                return f"({'+'.join(sorted(self.mentioned(expr, loops)))})"
            case Size():
                head = f"size{self.sizes.index(expr)}"
            case Product():
                return f"({'*'.join(sorted(self.expr(factor, loops) for factor in children))})"
            case Const(value):
                head = repr(value) if self.exact else "constant"
            case Pad(tensor) if self.exact:
                head = f"pad{self.tensors[tensor]}"
            case Read(tensor, indices) | Pad(tensor, indices):
                head, children = f"read{self.tensors[tensor]}", indices
            case Reduce(reducer, axes):
                head = f"{reducer.name}{[self.extent(axis.extent) for axis in axes] if self.exact else len(axes)}"
                loops += tuple(axis.name for axis in axes)
            case Unary(op) | Binary(op) | Compare(op):
                head = op
            case _:
                head = type(expr).__name__
        return f"{head}:{expr.dtype.value}({','.join([self.expr(child, loops) for child in children])})"

    def atom(self, atom: Atom, loops: tuple[str, ...]) -> str:
        if isinstance(atom, str):
            return f"v{loops.index(atom)}"
        inner = self.expr(atom.value, loops)
        if isinstance(atom, Opaque):
            return f"[{inner}]"
        return f"{inner}{'//' if isinstance(atom, Quotient) else '%'}{atom.divisor}"

    def mentioned(self, index: Index, loops: tuple[str, ...]) -> set[str]:
        found: set[str] = set()
        for atom, _ in index.terms:
            found |= {self.atom(atom, loops)} if isinstance(atom, str | Opaque) else self.mentioned(atom.value, loops)
        return found
