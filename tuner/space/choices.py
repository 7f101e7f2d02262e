"""A point in the space is the set of answers to the questions that the rules asked on the way to it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log
from random import Random
from typing import TypeVar

Answer = int | str
Choices = dict[str, Answer]
_Option = TypeVar("_Option", int, str)


@dataclass(frozen=True, eq=False)
class Point:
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


class Chooser:
    """Answers from `given` where it can, so that choices carry over to a neighbour or to another shape.

    Any other question gets a random answer if there is an `rng`, and otherwise its first option.
    """

    def __init__(self, given: Mapping[str, Answer], rng: Random | None = None) -> None:
        self._given, self._rng = given, rng
        self.choices: Choices = {}
        self.options: dict[str, Sequence[Answer]] = {}

    def pick(self, question: str, options: Sequence[_Option]) -> _Option:
        wanted, answer = self._given.get(question), options[0]
        if len(options) == 1:
            return answer
        if wanted in options:
            answer = options[options.index(wanted)]
        elif isinstance(wanted, int) and isinstance(answer, int):
            answer = min(options, key=lambda size: abs(log((int(size) + 1) / (wanted + 1))))
        elif self._rng:
            answer = self._rng.choice(options)
        self.choices[question], self.options[question] = answer, options
        return answer
