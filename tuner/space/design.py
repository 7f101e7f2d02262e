"""One point of the space, made by putting the rules' questions to a chooser."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from compiler.ir.program import Program
from compiler.machine import Machine
from tuner.space.choices import Answer, Choices, Chooser
from tuner.space.fusion import choose_groups, site_of
from tuner.space.rules import Ask, choose_tiling
from tuner.space.structure import Structure, choose_structure
from tuner.space.tiling import Tiling

_Option = TypeVar("_Option", int, str)


@dataclass(frozen=True, eq=False)
class Design:
    structure: Structure
    tilings: dict[str, Tiling]  # readers first
    choices: Choices
    options: dict[str, Sequence[Answer]]

    @property
    def key(self) -> tuple[tuple[str, Answer], ...]:
        return tuple(self.choices.items())

    def moves(self, question: str) -> Iterator[Choices]:
        """The choices with each other answer to one question."""
        return (
            self.choices | {question: answer} for answer in self.options[question] if answer != self.choices[question]
        )


class Space:
    def __init__(self, program: Program, machine: Machine, threads: int, rewrites: bool = True) -> None:
        self.machine, self.threads, self.rewrites = machine, threads, rewrites
        self._root = Structure.of(program, machine)

    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> Design:
        chooser = Chooser(given, rng)
        structure = choose_structure(self._root, chooser, self.threads, self.rewrites)
        tilings: dict[str, Tiling] = {}
        for group in choose_groups(structure, chooser, self.threads):
            for name in group.members:
                profile = structure.profiles[name]
                if all(profile.extents.values()):
                    ask = _first_option if profile.prepared else _about(structure.labels[name], chooser)
                    site = site_of(structure, group, name, tilings)
                    tilings[name] = choose_tiling(profile, site, self.machine, self.threads, ask)
        return Design(structure, tilings, chooser.choices, chooser.options)


def _about(label: str, chooser: Chooser) -> Ask:
    def ask(question: str, options: Sequence[_Option]) -> _Option:
        return chooser.pick(f"{label} {question}", options)

    return ask


def _first_option(question: str, options: Sequence[_Option]) -> _Option:
    """What runs in `prepare` is not timed, and so not searched."""
    return options[0]
