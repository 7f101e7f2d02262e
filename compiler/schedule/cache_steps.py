"""Steps that decide where values are kept, and how they lie in memory."""

from dataclasses import replace
from functools import reduce
from math import prod

from compiler.errors import DefinitionError, ScheduleError
from compiler.frontend import parse_layout
from compiler.ir.dtypes import DType
from compiler.ir.expr import Cast, Expr, Pad, Read, cast, transform
from compiler.ir.folding import value_of
from compiler.ir.program import ExternCall, Tensor, copy_axes
from compiler.ir.sizes import capacities, extent_of, larger
from compiler.schedule.fusion_steps import compute_at, require_scope
from compiler.schedule.loop_steps import require_name
from compiler.schedule.state import Accumulators, Stage, State

MAX_PADDING = 4096
MAX_BUFFERS = 8


def cache_read(
    state: State,
    stage: str,
    tensor: str,
    loop: str | None = None,
    layout: str | None = None,
    dtype: str | None = None,
    scope: str = "local",
    padding: int = 0,
    buffers: int = 1,
    name: str | None = None,
) -> State:
    """Make the stage read a copy, the new stage `TENSOR.cache`. If it reads through `pad`, the copy is padded."""
    reader = state.extern_making(stage) or state.stage(stage)
    if tensor not in reader.inputs:
        raise ScheduleError(f"stage {stage} does not read {tensor!r}", reader.inputs)
    if isinstance(reader, Stage) and any(t.name == tensor for each in state.members(reader) for t in each.outputs):
        raise ScheduleError(f"{tensor} changes with each step of the recurrence, so {stage} reads it in place")
    name = state.fresh_name(f"{tensor}.cache") if name is None else name
    require_name(name)
    if state.fresh_name(name) != name:
        raise ScheduleError(f"the name {name} is taken")
    source = state.tensors[tensor]
    rewired: Stage | ExternCall
    if isinstance(reader, ExternCall):
        if dtype:
            raise ScheduleError("an extern stage reads its inputs in their own types")
        copy = _copy(source, name, None, (0,) * len(source.shape), source.shape, None)
        rewired = replace(reader, inputs=tuple(name if read == tensor else read for read in reader.inputs))
    else:
        copy, rewired = _through_copy(reader, source, name, dtype)
    state = set_layout(state.replacing(reader, copy, rewired), name, layout, padding, buffers)
    copy = state.stage(name)
    state = state.replacing(copy, replace(copy, storage=replace(copy.storage, scope=require_scope(scope))))
    return state if loop is None else compute_at(state, name, stage, loop)


def cache_write(state: State, stage: str, loop: str | None = None, scope: str = "register") -> State:
    """Keep, inside `loop`, an accumulator for each element that the loops within it update.

    Reduction loops may lie outside: the first pass stores its sums, later ones add theirs, and the last applies
    the epilogue.
    """
    target = state.stage(stage)
    if not target.reduction:
        raise ScheduleError(
            f"stage {stage} has no reduction to accumulate", (n for n, s in state.scheduled.items() if s.reduction)
        )
    accumulators = Accumulators(None if loop is None else target.loop(loop).name, require_scope(scope))
    return state.replacing(target, replace(target, accumulators=accumulators))


def set_layout(state: State, tensor: str, layout: str | None = None, padding: int = 0, buffers: int = 1) -> State:
    """Say how a tensor lies in memory. For an input or output this changes how the kernel is called."""
    if tensor not in state.tensors:
        raise ScheduleError(f"there is no tensor {tensor!r}", state.tensors)
    if not (0 <= padding <= MAX_PADDING and 1 <= buffers <= MAX_BUFFERS):
        raise ScheduleError(f"padding must be from 0 to {MAX_PADDING}, and buffers from 1 to {MAX_BUFFERS}")
    old = state.tensors[tensor]
    try:
        new = replace(old, layout=None if layout is None else parse_layout(layout, old))
    except DefinitionError as error:
        raise ScheduleError(error.cause) from None
    is_argument = tensor in state.program.outputs or old in state.program.inputs
    if is_argument and (padding or buffers > 1):
        raise ScheduleError(f"{tensor} is an input or output, which has no padding or extra buffers")
    if new.layout and new.layout.table and not is_argument:
        raise ScheduleError("only an input or output can be a table of pointers")
    if old in state.program.inputs:
        return replace(
            state, program=replace(state.program, inputs=tuple(new if t is old else t for t in state.program.inputs))
        )
    maker = next(stage for stage in state.stages if old in stage.outputs)
    if isinstance(maker, ExternCall):
        raise ScheduleError(f"{tensor} is made by an extern stage, which writes it dense and row-major")
    outputs = tuple(new if output is old else output for output in maker.outputs)
    return state.replacing(
        maker, replace(maker, outputs=outputs, storage=replace(maker.storage, padding=padding, buffers=buffers))
    )


def swizzle(state: State, stage: str) -> State:
    """In a GPU's shared memory, permute the pieces of each of the stage's rows so that they spread over the banks."""
    target = state.stage(stage)
    return state.replacing(target, replace(target, storage=replace(target.storage, is_swizzled=True)))


def pipeline(state: State, stage: str, buffers: int) -> State:
    """On a GPU, compute the stage `buffers - 1` iterations of its host's loop before they read it."""
    target = state.stage(stage)
    if not target.attached or target.reduction:
        choices = (name for name, other in state.scheduled.items() if other.attached and not other.reduction)
        raise ScheduleError(f"stage {stage} has a reduction, or is not computed at another's loop", choices)
    if not 2 <= buffers <= MAX_BUFFERS:
        raise ScheduleError(f"buffers must be from 2 to {MAX_BUFFERS}")
    return state.replacing(target, replace(target, storage=replace(target.storage, buffers=buffers, is_ahead=True)))


def stream(state: State, stage: str) -> State:
    """Write the stage's results with non-temporal stores, which bypass the caches."""
    target = state.stage(stage)
    return state.replacing(target, replace(target, streaming=True))


def _through_copy(reader: Stage, source: Tensor, name: str, dtype: str | None) -> tuple[Stage, Stage]:
    reads = [read for read in reader.reads if read.tensor == source.name]
    start, shape, fill = _border(reader, source, reads)
    copy = _copy(source, name, dtype, start, shape, fill)
    kept = copy.outputs[0].dtype

    def redirect(node: Expr) -> Expr:
        match node:
            case Pad(source.name, indices) if fill is None:
                if kept is not source.dtype:
                    return transform(node.as_select(), redirect)
                return replace(node, tensor=name)
            case Read(source.name, indices) | Pad(source.name, indices):
                return cast(
                    Read(name, tuple(i - first for i, first in zip(indices, start, strict=True)), kept), node.dtype
                )
            case Cast(Cast(Read(tensor) as read, source.dtype), wanted) if tensor == name:
                return cast(read, wanted)  # the copy holds narrow values, so narrowing it first changes nothing
        return node

    rewired = reader.map(lambda expr: transform(expr, redirect))
    return copy, replace(rewired, prefetches=tuple(plan for plan in reader.prefetches if plan.tensor != source.name))


def _border(
    reader: Stage, source: Tensor, reads: list[Read | Pad]
) -> tuple[tuple[int, ...], tuple[int, ...], Expr | None]:
    """The copy's first index, its shape, and the value of its padding, which is `None` if it cannot be padded."""
    fills = {read.fill for read in reads if isinstance(read, Pad)}
    if len(fills) == 1 and not reader.domain.impossible:
        [fill] = fills
        columns, domain = list(zip(*(read.indices for read in reads), strict=True)), reader.domain
        start = tuple(min(domain.bounds(index)[0] for index in column) for column in columns)
        shape = tuple(
            reduce(larger, (extent_of(domain.greatest(index) + 1 - first) for index in column), 0)
            for column, first in zip(columns, start, strict=True)
        )
        is_small = prod(capacities(shape)) <= 16 * prod(capacities(source.shape)) + 4096
        if value_of(fill) is not None and fill.dtype is source.dtype and is_small:
            return start, shape, fill
    return (0,) * len(source.shape), source.shape, None


def _copy(
    source: Tensor, name: str, dtype: str | None, start: tuple[int, ...], shape: tuple[int, ...], fill: Expr | None
) -> Stage:
    types = {t.name: t for t in DType if t.holds(source.dtype) and t.is_integer == source.dtype.is_integer}
    if dtype is not None and dtype not in types:
        raise ScheduleError(f"{dtype!r} is not a type that holds every {source.dtype.name}", types)
    kept = types[dtype or source.dtype.name]
    axes, indices = copy_axes(shape)
    indices = tuple(index + first for index, first in zip(indices, start, strict=True))
    read = source.name, indices, source.dtype
    value = Read(*read) if fill is None else Pad(*read, source.shape, fill)
    return Stage.plain(name, (Tensor(name, kept, shape),), axes, (cast(value, kept),))
