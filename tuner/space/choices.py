"""A design is the set of answers to the questions that the rules asked while they built it.

Answers are stored with each trial, under keys such as `"0 unroll"`: the label of a stage, and then a topic.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log
from random import Random
from typing import NamedTuple, TypeVar

Answer = int | str
Choices = dict[str, Answer]
_Option = TypeVar("_Option", int, str)


class Question(NamedTuple):
    """The answer to a structural question, such as the vector axis, changes which other questions are asked."""

    options: Sequence[Answer]
    is_structural: bool


@dataclass(frozen=True, eq=False)
class Design:
    """One point of a space. Each target's subclass adds what the answers mean."""

    choices: Choices
    questions: dict[str, Question]

    @property
    def key(self) -> tuple[tuple[str, Answer], ...]:
        return tuple(self.choices.items())

    @property
    def structural_choices(self) -> Choices:
        return {key: answer for key, answer in self.choices.items() if self.questions[key].is_structural}

    def neighbours(self, key: str) -> Iterator[Choices]:
        """The same choices, with each other answer to one question."""
        return (self.choices | {key: answer} for answer in self.questions[key].options if answer != self.choices[key])


class Chooser:
    """Takes its answers from `given` where it can, so that choices carry over to a neighbour or to another shape.

    A given size that is not on offer becomes the nearest that is. Any other question gets a random answer if there is
    an `rng`, and otherwise its first option.
    """

    def __init__(self, given: Mapping[str, Answer], rng: Random | None = None) -> None:
        self._given, self._rng = given, rng
        self.choices: Choices = {}
        self.questions: dict[str, Question] = {}

    def about(self, label: str, is_searched: bool = True) -> "Ask":
        return Ask(self, label, is_searched)

    def pick(self, key: str, options: Sequence[_Option], is_structural: bool) -> _Option:
        wanted, answer = self._given.get(key), options[0]
        if wanted in options:
            answer = options[options.index(wanted)]
        elif isinstance(wanted, int) and isinstance(answer, int):
            answer = min(options, key=lambda size: abs(log((int(size) + 1) / (wanted + 1))))
        elif self._rng:
            answer = self._rng.choice(options)
        self.choices[key], self.questions[key] = answer, Question(options, is_structural)
        return answer


@dataclass(slots=True)
class Ask:
    """Asks about one stage. A stage that is not searched takes every first option, and leaves no choices behind."""

    chooser: Chooser
    label: str
    is_searched: bool

    def __call__(self, topic: str, options: Sequence[_Option], structural: bool = False) -> _Option:
        if len(options) == 1 or not self.is_searched:
            return options[0]
        return self.chooser.pick(f"{self.label} {topic}", options, structural)


def by_stage(choices: Mapping[str, Answer]) -> dict[str, Choices]:
    """The choices that belong to each label."""
    grouped: dict[str, Choices] = {}
    for key, answer in choices.items():
        grouped.setdefault(key.partition(" ")[0], {})[key] = answer
    return grouped
