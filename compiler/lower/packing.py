"""What `prepare` computes once from the const inputs, and leaves in `packed`."""

from hashlib import sha256

from compiler.ir.expr import mentions_size
from compiler.ir.program import ExternCall
from compiler.ir.sizes import varies
from compiler.schedule.state import Stage, State


def prepared_tensors(state: State) -> set[str]:
    """The tensors that depend only on const inputs and on no size that varies, and are not outputs."""
    prepared = {tensor.name for tensor in state.program.inputs if tensor.const and not varies(*tensor.shape)}
    for stage in state.stages:
        made = {tensor.name for tensor in stage.outputs}
        if prepared.issuperset(stage.inputs) and made.isdisjoint(state.program.outputs) and not _needs_sizes(stage):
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


def _needs_sizes(stage: Stage | ExternCall) -> bool:
    if isinstance(stage, ExternCall):
        return False
    conditions = stage.reduction.where + stage.reduction.needed if stage.reduction else ()
    exprs = (*stage.terms, *stage.results, *conditions)
    return varies(*(axis.extent for axis in stage.all_axes)) or any(map(mentions_size, exprs))
