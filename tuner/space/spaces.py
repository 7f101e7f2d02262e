"""What the search needs of every target's space, and the part that the targets with register tiles share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random
from typing import ClassVar, Generic, TypeVar

from compiler.ir.program import Program
from compiler.machine import Machine
from compiler.narrowing import for_planning
from compiler.rewrites import REWRITES, searched_rewrites
from compiler.schedule import Step
from tuner.space.choices import Answer, Ask, Choices, Chooser, Design, by_stage
from tuner.space.fusion import choose_groups, site_of
from tuner.space.profile import Profile
from tuner.space.recurrences import in_batches, with_readers_joined
from tuner.space.sparse import SparsePlan, choose_sparse_plan
from tuner.space.steps import schedule_of
from tuner.space.structure import Structure, choose_structure
from tuner.space.tiling import Site, Tiling

_Design = TypeVar("_Design", bound=Design)
_TILING_EFFORT = 2  # to tile one stage; reusing the tilings of two stages counts 1
_REMEMBERED = 4096


class Space(ABC, Generic[_Design]):
    """The designs of one program. `threads` is how many cores or multiprocessors there are to keep busy.

    Sizes that vary are planned for at their greatest.
    """

    def __init__(self, program: Program, machine: Machine, threads: int, rewrites: bool = True) -> None:
        self.machine, self.threads, self.has_cold_weights = machine, threads, False
        self._root, self._rewrites = (
            Structure.of(for_planning(program), machine),
            searched_rewrites(machine.target, rewrites),
        )
        if program.sizes:  # a window that varies fits no rewrite, though at its greatest it may seem to
            self._rewrites = [
                r for r in self._rewrites if any(REWRITES[r].applies(program, n) for n in program.tensors)
            ]
        self.effort = 0  # the work done so far, which measures time in a way that is the same on every run

    @abstractmethod
    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> _Design:
        """The design that a `Chooser` with these arguments arrives at."""

    @abstractmethod
    def schedule(self, design: _Design) -> list[Step]: ...

    def _choose_structure(self, chooser: Chooser) -> Structure:
        return choose_structure(self._root, chooser, self.threads, self._rewrites)


@dataclass(frozen=True, eq=False)
class TiledDesign(Design):
    structure: Structure
    tilings: dict[str, Tiling]  # readers first
    sparse: tuple[SparsePlan, ...] = ()


class TiledSpace(Space[TiledDesign]):
    """Each stage gets a `Tiling`, which the target's subclass chooses."""

    fuses_blocks: ClassVar[bool]  # whether it has caches, so that producers are fused and recurrences are batched

    def __init__(self, program: Program, machine: Machine, threads: int, rewrites: bool = True) -> None:
        super().__init__(program, machine, threads, rewrites)
        self._tilings: dict[object, tuple[Tiling, Chooser]] = {}

    @abstractmethod
    def choose_tiling(self, profile: Profile, site: Site, ask: Ask) -> Tiling: ...

    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> TiledDesign:
        chooser, given_by_stage = Chooser(given, rng), by_stage(given)
        structure = self._choose_structure(chooser)
        if self.fuses_blocks:
            structure = in_batches(with_readers_joined(structure, chooser), chooser, self.threads)
        self.effort += 1 + len(structure.profiles) // 2
        tilings: dict[str, Tiling] = {}
        sparse: list[SparsePlan] = []
        for group in choose_groups(structure, chooser, self.threads, self.fuses_blocks):
            for name in group.members:
                profile, label = structure.profiles[name], structure.labels[name]
                if all(profile.extents.values()) and profile.is_sparse:
                    stage, ask = structure.state.stage(name), chooser.about(label, not profile.prepared)
                    sparse.append(choose_sparse_plan(stage, profile, self.machine, self.threads, ask))
                elif all(profile.extents.values()):
                    site = site_of(structure, group, name, tilings)
                    tilings[name], asked = self._tiling(profile, site, label, given_by_stage.get(label, {}), rng)
                    chooser.choices |= asked.choices
                    chooser.questions |= asked.questions
        return TiledDesign(chooser.choices, chooser.questions, structure, tilings, tuple(sparse))

    def schedule(self, design: TiledDesign) -> list[Step]:
        return schedule_of(design.structure, design.tilings, design.sparse, self.threads)

    def _tiling(
        self, profile: Profile, site: Site, label: str, given: Choices, rng: Random | None
    ) -> tuple[Tiling, Chooser]:
        """Neighbouring designs share most of their stages, so tilings are remembered."""
        key, chooser = (profile, site, *given.items()), Chooser(given, rng)
        known = self._tilings.get(key)
        if known and (not rng or known[1].choices.keys() <= given.keys()):
            return known
        self.effort += _TILING_EFFORT
        # What runs in `prepare` is not timed, so there is nothing to search for.
        made = self.choose_tiling(profile, site, chooser.about(label, not profile.prepared)), chooser
        if len(self._tilings) > _REMEMBERED:
            self._tilings.clear()
        if not rng:
            self._tilings[key] = made
        return made
