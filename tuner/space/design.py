"""One point of the space, made by putting the rules' questions to a chooser."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from compiler.ir.program import Program
from compiler.machine import Machine
from compiler.rewrites import searched_rewrites
from compiler.schedule import Step
from tuner.space.choices import Answer, Choices, Chooser, Point
from tuner.space.fusion import choose_groups, site_of
from tuner.space.profile import Profile
from tuner.space.rules import CPU_RULES, Rules
from tuner.space.steps import schedule_of
from tuner.space.structure import Structure, choose_structure
from tuner.space.tiling import Site, Tiling

_Option = TypeVar("_Option", int, str)
_TILING_EFFORT = 2  # against 1 for every two stages that are already tiled
_REMEMBERED = 4096


@dataclass(frozen=True, eq=False)
class Design(Point):
    structure: Structure
    tilings: dict[str, Tiling]  # readers first


class Space:
    def __init__(
        self, program: Program, machine: Machine, threads: int, rewrites: bool = True, rules: Rules = CPU_RULES
    ) -> None:
        self.machine, self.threads, self._rules = machine, threads, rules
        self._rewrites = searched_rewrites(machine.target, rewrites)
        self._root = Structure.of(program, machine)
        self._tilings: dict[object, tuple[Tiling, Chooser]] = {}
        self.effort = 0  # designs and tilings made so far: a measure of time that is the same on every run

    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> Design:
        chooser = Chooser(given, rng)
        structure = choose_structure(self._root, chooser, self.threads, self._rewrites)
        self.effort += 1 + len(structure.profiles) // 2
        by_stage: dict[str, Choices] = {}
        for question, answer in given.items():
            by_stage.setdefault(question.partition(" ")[0], {})[question] = answer
        tilings: dict[str, Tiling] = {}
        for group in choose_groups(structure, chooser, self.threads, self._rules.fuses_blocks):
            for name in group.members:
                profile, label = structure.profiles[name], structure.labels[name]
                if all(profile.extents.values()):
                    site = site_of(structure, group, name, tilings)
                    tilings[name], asked = self._tiling(profile, site, label, by_stage.get(label, {}), rng)
                    chooser.choices |= asked.choices
                    chooser.options |= asked.options
        return Design(chooser.choices, chooser.options, structure, tilings)

    def schedule(self, design: Design) -> list[Step]:
        return schedule_of(design.structure, design.tilings, self.threads)

    def _tiling(
        self, profile: Profile, site: Site, label: str, given: Choices, rng: Random | None
    ) -> tuple[Tiling, Chooser]:
        """Neighbouring designs share most of their stages, so each is made once."""
        key, chooser = (profile, site, *given.items()), Chooser(given, rng)
        known = self._tilings.get(key)
        if known and (not rng or known[1].choices.keys() <= given.keys()):
            return known

        def ask(question: str, options: Sequence[_Option]) -> _Option:
            # What runs in `prepare` is not timed, and so not searched.
            return options[0] if profile.prepared else chooser.pick(f"{label} {question}", options)

        self.effort += _TILING_EFFORT
        made = self._rules.tiling(profile, site, self.machine, self.threads, ask), chooser
        if len(self._tilings) > _REMEMBERED:
            self._tilings.clear()
        if not rng:
            self._tilings[key] = made
        return made
