"""The table of rewrites, by the names that schedules use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.ir.reducers import MAX, MIN, REDUCERS, SUM
from compiler.rewrites.extremes import sparse_extreme
from compiler.rewrites.invariants import invariant_reduction
from compiler.rewrites.masks import spread_masks
from compiler.rewrites.online import is_long, online_softmax, weighs_a_tensor
from compiler.rewrites.phases import split_into_phases
from compiler.rewrites.sums import replace_sum
from compiler.rewrites.transforms import FOUR_BY_THREE, TWO_BY_THREE, Algorithm
from compiler.rewrites.unsigned import unsigned_weights
from compiler.rewrites.windows import shared_rows
from compiler.rewrites.winograd import winograd


@dataclass(frozen=True)
class Rewrite:
    """Computes one stage of a program in another way. The stage keeps its name, and new ones are named after it.

    `extra_roundings` is its error bound. An output may be off by that many more roundings than the plain sum, each
    relative to the largest sum of absolute terms among the neighbouring outputs.
    """

    name: str
    attempt: Callable[[Program, str], Program | None] = field(repr=False)  # gives `None` if it does not apply
    exact: bool  # an inexact rewrite holds only for finite inputs, and `"rewrites": false` forbids it
    extra_roundings: int = 0
    targets: tuple[str, ...] | None = None  # where the search tries it, if not everywhere
    is_default: bool = False  # the default schedules and the search apply it wherever it fits
    is_usual: bool = False  # the search starts with it, and then tries without
    may_pay: Callable[[Program, str], bool] = field(default=lambda *_: True, repr=False)  # or the search skips it

    def applies(self, program: Program, stage_name: str) -> bool:
        return self.attempt(program, stage_name) is not None

    def apply(self, program: Program, stage_name: str) -> Program:
        if rewritten := self.attempt(program, stage_name):
            return rewritten
        choices = [name for name in program.tensors if self.applies(program, name)]
        raise ScheduleError(f"stage {stage_name} does not have the form that {self.name} needs", choices)


def _winograd(name: str, algorithm: Algorithm) -> Rewrite:
    """The transforms mix neighbouring outputs, and round even on small integers. 1024 roundings are 6e-5 in `f32`."""
    attempt = partial(replace_sum, partial(winograd, algorithm))
    return Rewrite(name, attempt, exact=False, extra_roundings=1024, targets=("cpu", "hexagon-sim"))


def _online_in_shared_memory(block: int) -> Rewrite:
    attempt, targets = partial(online_softmax, block=block), ("cuda", "rocm", "opencl")
    return Rewrite(f"online{block}", attempt, exact=False, targets=targets, is_usual=True, may_pay=weighs_a_tensor)


_ALL = tuple(REDUCERS.values())
_shared_rows = partial(replace_sum, shared_rows, reducers=(SUM, MAX, MIN))
REWRITES = {
    rewrite.name: rewrite
    for rewrite in (
        _winograd("winograd2", TWO_BY_THREE),
        _winograd("winograd4", FOUR_BY_THREE),
        # It multiplies by zeros that the definition skips, and 0 × inf is NaN.
        Rewrite("phases", partial(replace_sum, split_into_phases), exact=False),
        Rewrite("unsigned", partial(replace_sum, unsigned_weights), exact=True, targets=("hexagon-sim",)),
        Rewrite("extremes", partial(replace_sum, sparse_extreme, reducers=(MAX, MIN)), exact=True, is_default=True),
        Rewrite("invariants", partial(replace_sum, invariant_reduction, reducers=_ALL), exact=True, is_default=True),
        Rewrite("windows", _shared_rows, exact=True, targets=("cpu",), is_usual=True),
        Rewrite("masks", spread_masks, exact=False, targets=("cpu",)),
        Rewrite("online", online_softmax, exact=False, targets=("cpu",), may_pay=is_long),
        *map(_online_in_shared_memory, (64, 32)),
    )
}


def searched_rewrites(target: str, inexact_too: bool) -> list[str]:
    return [
        name
        for name, rewrite in REWRITES.items()
        if (inexact_too or rewrite.exact) and (rewrite.targets is None or target in rewrite.targets)
    ]


def extra_roundings_of(schedule: Sequence[Mapping[str, Any]]) -> int:
    """How much wider the check's tolerance is for the kernels of this schedule."""
    return max((REWRITES[step["rule"]].extra_roundings for step in schedule if step.get("op") == "rewrite"), default=0)
