"""What `prepare` computes once from the const inputs, and leaves in `packed`."""

from hashlib import sha256

from compiler.ir.expr import mentions_size
from compiler.ir.program import ExternCall
from compiler.ir.sizes import varies
from compiler.schedule.state import Stage, State

_SMALL_BYTES = 64 << 10


def prepared_tensors(state: State) -> set[str]:
    """The tensors that depend only on const inputs and on no size that varies, and are not outputs.

    Small weights stay small: a stage that unpacks them is left to `run`.
    """
    prepared = {tensor.name for tensor in state.program.inputs if tensor.const and not varies(*tensor.shape)}
    for stage in state.stages:
        made = {tensor.name for tensor in stage.outputs}
        is_constant = prepared.issuperset(stage.inputs) and not stage.recurrence and not _needs_sizes(stage)
        if is_constant and made.isdisjoint(state.program.outputs) and not _unpacks(stage, state):
            prepared |= made
    return prepared


def packing_digest(state: State) -> str:
    """Equal for two schedules that pack the same values in the same layouts, whatever loops they do it with.

    It is empty if nothing is packed.
    """
    prepared = prepared_tensors(state)
    digests = {tensor.name: repr(tensor) for tensor in state.program.inputs}
    whole = []
    for stage in state.stages:
        if stage.outputs[0].name in prepared:
            formula: object = stage
            if isinstance(stage, Stage):
                formula = stage.outputs, stage.axes, stage.results, stage.reduction, stage.storage.padding
            digest = _digest(formula, [digests[name] for name in stage.inputs])
            digests |= {tensor.name: digest for tensor in stage.outputs}
            if isinstance(stage, ExternCall) or not stage.attached:
                whole.append(digest)
    return _digest(sorted(whole)) if whole else ""


def _digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


def _unpacks(stage: Stage | ExternCall, state: State) -> bool:
    """Whether a stage of the definition makes much more of narrow numbers. A schedule's own copies may."""
    made, sources = stage.outputs[0], [state.tensors[name] for name in stage.inputs]
    if isinstance(stage, ExternCall) or stage.reduction or made.name not in state.program.tensors:
        return False
    size, given = made.size * made.dtype.bytes, sum(tensor.size * tensor.dtype.bytes for tensor in sources)
    return size > max(_SMALL_BYTES, 1.5 * given) and any(tensor.dtype.bytes < 4 for tensor in sources)


def _needs_sizes(stage: Stage | ExternCall) -> bool:
    if isinstance(stage, ExternCall):
        return False
    conditions = stage.reduction.where + stage.reduction.needed if stage.reduction else ()
    exprs = (*stage.terms, *stage.results, *conditions)
    return varies(*(axis.extent for axis in stage.all_axes)) or any(map(mentions_size, exprs))
