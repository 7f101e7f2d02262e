"""A kernel's stages as a definition that a user could have written."""

import ast
from collections import Counter
from collections.abc import Iterable

from compiler.ir.expr import Atom, Axis, Index, Opaque, Quotient
from compiler.onnx.layouts import coordinates, plainest
from compiler.onnx.terms import Fold, Formula, Kind, Load, Tensor, Term, sources

_AXES, _FOLDED_AXES = "ijklmnopqabc", "rstuvwxyzdef"
_NAMED_OPERATORS = 4


class Definition:
    """`arguments` are the tensors that it takes. One that is read under two shapes is there twice."""

    def __init__(self, stages: list[Tensor]) -> None:
        operators = list(dict.fromkeys(origin for stage in stages for origin in stage.origins)) or ["Copy"]
        self.name = "_".join(operators[:_NAMED_OPERATORS]).lower()
        self._counts: Counter[str] = Counter()
        self._inputs: dict[tuple[Tensor, tuple[int, ...]], str] = {}
        self._stages: dict[Tensor, str] = {}
        self._lines = [self._stage(stage, stage is stages[-1]) for stage in stages]
        self.arguments = [tensor for tensor, _ in self._inputs]

    def text(self, name: str) -> str:
        inputs = []
        for (tensor, shape), label in self._inputs.items():
            typed = f"{tensor.dtype.name}[{_listed(map(str, shape))}]"
            inputs.append(f"{label}: {typed}" if tensor.data is None else f"{label}: const[{typed}]")
        return "\n    ".join([f"def {name}({', '.join(inputs)}):", *self._lines, "return Y\n"])

    def _fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return stem if self._counts[stem] == 1 else f"{stem}_{self._counts[stem]}"

    def _stage(self, stage: Tensor, is_result: bool) -> str:
        assert stage.body
        if stage.kind is Kind.extern:
            return self._extern(stage)
        axes = [stage.axes[axis] for axis in stage.order if stage.shape[axis] > 1]
        self._facts, self._loops = stage.facts, dict(zip((axis.name for axis in axes), _AXES, strict=False))
        self._folded = iter(_FOLDED_AXES)
        # Python's own printer leaves out the brackets that are not needed.
        body = ast.unparse(ast.parse(self._term(stage.body), mode="eval"))
        self._stages[stage] = "Y" if is_result else self._fresh((stage.origins or ["Copy"])[-1])
        return f"{self._stages[stage]}[{self._ranges(axes)}] = {body}"

    def _extern(self, stage: Tensor) -> str:
        """It is alone in its kernel."""
        assert isinstance(stage.body, Formula)
        [source] = sources(stage)
        call = stage.body.template.format(self._input(source, source.shape))
        return f"Y: {stage.dtype.name}[{_listed(map(str, stage.shape))}]\n    Y = {call}"

    def _input(self, tensor: Tensor, shape: tuple[int, ...]) -> str:
        if (tensor, shape) not in self._inputs:
            self._inputs[tensor, shape] = self._fresh("X" if tensor.data is None else "W")
        return self._inputs[tensor, shape]

    def _ranges(self, axes: Iterable[Axis]) -> str:
        return _listed(f"{self._loops[axis.name]}:{axis.extent}" for axis in axes)

    def _term(self, term: Term) -> str:
        match term:
            case Formula(template, parts):
                return f"({template.format(*map(self._term, parts))})"
            case Fold(reducer, axes, body):
                self._loops |= {axis.name: next(self._folded) for axis in axes}
                return f"{reducer}[{self._ranges(axes)}]({self._term(body)})"
            case Load():
                return self._load(term)
        return self._index(term)

    def _load(self, load: Load) -> str:
        if load.tensor in self._stages:
            name, found = self._stages[load.tensor], coordinates(load)
        else:
            found = plainest(load, self._facts)
            name = self._input(load.tensor, tuple(extent for extent, _ in found))
        read = f"{name}[{_listed(self._term(index) for _, index in found)}]"
        return f"pad({read}, {self._term(load.fill)})" if load.fill else read

    def _index(self, index: Index) -> str:
        parts = [(factor, self._atom(atom) + f" * {abs(factor)}" * (abs(factor) != 1)) for atom, factor in index.terms]
        parts += [(index.offset, str(abs(index.offset)))] * bool(index.offset or not parts)
        parts.sort(key=lambda part: part[0] < 0)
        return "(" + "".join("+-"[sign < 0] + text for sign, text in parts).removeprefix("+") + ")"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, str):
            return self._loops[atom]
        assert not isinstance(atom, Opaque)
        return f"({self._index(atom.value)} {'//' if isinstance(atom, Quotient) else '%'} {atom.divisor})"


def _listed(items: Iterable[str]) -> str:
    return ", ".join(items) or "()"
