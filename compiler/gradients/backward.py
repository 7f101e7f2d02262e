"""Goes through a program's stages from last to first, and writes a stage for the gradient of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from operator import add

from compiler.errors import DefinitionError
from compiler.frontend.assembly import assemble
from compiler.frontend.promotion import widened
from compiler.frontend.syntax import Refusal, suggest
from compiler.gradients.derivatives import Share, depends_on, shares
from compiler.gradients.externs import extern_share
from compiler.gradients.invariance import cancels_out
from compiler.gradients.separation import add_separated
from compiler.gradients.stages import Stages, element
from compiler.gradients.transposition import transposed
from compiler.ir.expr import Axis, Expr, Read, Reduce, accesses, all_of, constant
from compiler.ir.guards import sparsity
from compiler.ir.ordering import with_least_recurrences
from compiler.ir.program import Compute, ExternCall, Program, Tensor, by_recurrence
from compiler.ir.reducers import MAX, MIN, PROD, SUM
from compiler.narrowing import sizes_used
from compiler.scalars import Scalar, maximum, where


def gradient(program: Program, names: Sequence[str]) -> Program:
    """It takes the program's inputs and then a gradient for each float output, and gives those of the named inputs.

    Raises `DefinitionError`.
    """
    try:
        _check(program, names)
        return _Backward(program, names).program()
    except Refusal as refusal:
        raise DefinitionError(f"gradient: {refusal.cause}") from None


def _check(program: Program, names: Sequence[str]) -> None:
    floats = [tensor.name for tensor in program.inputs if tensor.dtype.is_float]
    for name in names:
        if name not in floats:
            others = suggest(name, floats) or f"; its float inputs are {', '.join(floats) or 'none'}"
            raise Refusal(f"{program.name} has no float input `{name:.100}`{others}")
        if names.count(name) > 1:
            raise Refusal(f"`{name}` is named twice")
    if not any(program.tensors[name].dtype.is_float for name in program.outputs):
        raise Refusal(f"{program.name} has no float output")


class _Backward:
    def __init__(self, forward: Program, names: Sequence[str]) -> None:
        self._forward, self._stages = forward, Stages(forward)
        self._results = {name: self._stages.name(f"d{name}") for name in names}
        outputs = [tensor for name in forward.outputs if (tensor := forward.tensors[name]).dtype.is_float]
        self._seeds = {t.name: Tensor(self._stages.name(f"d{t.name}"), t.dtype, t.shape) for t in outputs}
        self._stages.tensors |= {seed.name: seed for seed in self._seeds.values()}
        for stage in forward.stages:
            add_separated(stage, self._stages) if isinstance(stage, Compute) else self._stages.add(stage)
        self._separated = list(with_least_recurrences(self._stages.written))
        self._active = self._active_tensors(names)
        self._received: dict[str, list[tuple[Share, tuple[Axis, ...]]]] = defaultdict(list)  # each with its loops

    def program(self) -> Program:
        for stage in reversed(list(by_recurrence(self._separated))):
            if isinstance(stage, list):
                self._pass_back_through_time([member for member in stage if member.tensor.name in self._active])
            elif self._is_reached(stage.outputs[0]):
                self._pass_back(stage, stage.outputs[0])
        for name, result in self._results.items():
            axes = self._axes_of(tensor := self._stages.tensors[name])
            self._stages.define(result, axes, self._total(tensor, axes).cast(tensor.dtype).expr)
        inputs, outputs = [*self._forward.inputs, *self._seeds.values()], list(self._results.values())
        stages = [_without_layout(stage) for stage in self._stages.written]
        program = assemble(f"{self._forward.name}_gradient", inputs, stages, outputs, {})
        return replace(program, sizes=tuple(size for size in self._forward.sizes if size in sizes_used(program)))

    def _active_tensors(self, names: Sequence[str]) -> set[str]:
        active = set(names)
        for stage in by_recurrence(self._separated):
            if isinstance(stage, list):
                for _ in stage:  # a step may read the stages below it
                    active |= {member.tensor.name for member in stage if depends_on(member.body, active)}
            elif isinstance(stage, ExternCall):
                active |= {t.name for t in stage.outputs if t.dtype.is_float and active & set(stage.inputs)}
            elif depends_on(stage.body, active):
                is_extreme = isinstance(stage.body, Reduce) and stage.body.reducer in (MAX, MIN)
                later = self._separated[self._separated.index(stage) + 1 :] if is_extreme else []
                if not (is_extreme and cancels_out(stage, later, self._forward.outputs)):
                    active.add(stage.tensor.name)
        return active

    def _is_reached(self, tensor: Tensor) -> bool:
        return tensor.name in self._active and (tensor.name in self._received or tensor.name in self._seeds)

    def _pass_back_through_time(self, members: list[Compute]) -> None:
        """A recurrence the other way. Its members read each other's gradients, so those are named before all else."""
        if not any(self._is_reached(member.tensor) for member in members):
            return
        stages, pending = self._stages, []
        for member in reversed(members):
            assert member.recurrence
            own = Tensor(stages.name(f"d{member.tensor.name}"), widened(member.tensor.dtype), member.tensor.shape)
            stages.tensors[own.name] = own
            stages.recurrence = replace(member.recurrence, is_reversed=not member.recurrence.is_reversed)
            pending.append((member, own.name, stages.recurrence, len(stages.written)))
            self._share_out(member, member.tensor, member.axes, element(own, member.axes))
        for member, name, stages.recurrence, place in reversed(pending):
            end = len(stages.written)
            stages.define(name, member.axes, self._total(member.tensor, member.axes).expr)
            stages.written[place:] = stages.written[end:] + stages.written[place:end]
        stages.recurrence = None

    def _pass_back(self, stage: Compute | ExternCall, tensor: Tensor) -> None:
        axes = stage.axes if isinstance(stage, Compute) else self._axes_of(tensor)
        total = self._total(tensor, axes).expr
        if not (isinstance(total, Read) and total == element(self._stages.tensors[total.tensor], axes)):
            total = self._stages.define(self._stages.name(f"d{tensor.name}"), axes, total)
        self._share_out(stage, tensor, axes, total)

    def _share_out(self, stage: Compute | ExternCall, tensor: Tensor, axes: tuple[Axis, ...], total: Read) -> None:
        if isinstance(stage, ExternCall):
            found = [extern_share(stage, total, axes, self._stages)]
        elif isinstance(stage.body, Reduce):
            found = shares(stage.body.body, self._of_each_term(stage, stage.body, Scalar(total)), self._active)
            axes = stage.body.axes + axes
        else:
            found = shares(stage.body, Scalar(total), self._active, element(tensor, axes))
        for share in found:
            self._received[share.read.tensor].append((share, axes))

    def _of_each_term(self, stage: Compute, reduction: Reduce, total: Scalar) -> Scalar:
        """The gradient of one term of a reduction, given that of its result."""

        def stored(role: str, value: Expr) -> Scalar:
            return Scalar(self._stages.define(self._stages.name(f"{stage.tensor.name}_{role}"), stage.axes, value))

        def count(test: Scalar) -> Scalar:
            return stored("count", Reduce(SUM, reduction.axes, test.cast(total.expr.dtype).expr))

        term, loops = Scalar(reduction.body), stage.axes + reduction.axes
        if reduction.reducer == SUM:
            return total
        if reduction.reducer == PROD:  # dividing by the term would fail where it is 0
            zeros = count(term.equals(0))
            rest = total * stored("nonzero", Reduce(PROD, reduction.axes, where(term.equals(0), 1, term).expr))
            return where(zeros.equals(0), rest / term, where(zeros.equals(1) & term.equals(0), rest, 0))
        result, sparse = Scalar(element(stage.tensor, stage.axes)), sparsity(reduction.reducer, term.expr, loops)
        if not sparse:
            is_chosen = term.equals(result)
            return where(is_chosen, stored("share", (total / maximum(count(is_chosen), 1)).expr), 0)
        # Only the terms that count are looked at. All the others tie with the result, or none does.
        guarded, is_chosen = sparse.term, Scalar(sparse.term.value).equals(result)
        counts = Scalar(all_of([guard.condition for guard in guarded.guards]))
        others = -count(counts) + prod(axis.extent for axis in reduction.axes)
        ties = count(counts & is_chosen) + where(result.equals(Scalar(guarded.otherwise)), others, 0)
        return where(is_chosen, stored("share", (total / maximum(ties, 1)).expr), 0)

    def _total(self, tensor: Tensor, axes: tuple[Axis, ...]) -> Scalar:
        parts = [transposed(share, loops, axes, self._stages) for share, loops in self._received.pop(tensor.name, ())]
        if tensor.name in self._seeds:
            parts.insert(0, element(self._seeds[tensor.name], axes))
        for position, part in enumerate(parts):
            if isinstance(part, Reduce) and len(parts) > 1:
                parts[position] = self._stages.define(self._stages.name(f"d{tensor.name}_part"), axes, part)
        dtype = widened(tensor.dtype)
        return reduce(add, (Scalar(part).cast(dtype) for part in parts or [constant(0, dtype)]))

    def _axes_of(self, tensor: Tensor) -> tuple[Axis, ...]:
        """Each axis is named after a loop that reads along it, so that the result reads like the definition."""
        bodies = (stage.body for stage in self._separated if isinstance(stage, Compute))
        reads = [read for body in bodies for read in accesses(body) if read.tensor == tensor.name]
        names: list[str] = []
        for axis in range(len(tensor.shape)):
            terms = (term for read in reads for term in read.indices[axis].terms[::-1])
            loops = (atom for atom, _ in sorted(terms, key=lambda term: -abs(term[1])) if isinstance(atom, str))
            names.append(self._stages.loop_name(next(loops, "i"), names))
        return tuple(map(Axis, names, tensor.shape))


def _without_layout(stage: Compute | ExternCall) -> Compute | ExternCall:
    """The program's outputs are no longer outputs, and so have no layouts."""
    outputs = tuple(replace(tensor, layout=None) for tensor in stage.outputs)
    return replace(stage, tensor=outputs[0]) if isinstance(stage, Compute) else replace(stage, outputs=outputs)
