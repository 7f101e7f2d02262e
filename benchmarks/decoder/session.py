"""What is timed, whichever runtime does it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Protocol

from benchmarks.case import Array

PROMPT = 128  # tokens; as many again are generated


class Session(Protocol):
    def reset(self) -> None: ...

    def feed(self, tokens: Sequence[int]) -> Array:
        """Gives the scores of the next token."""


def timed_call(session: Session, phase: str, tokens: Sequence[int]) -> Callable[[], object]:
    """A whole prompt, or else one more token. The median of the latter's times leaves out its rare new prompts."""

    def prompt() -> None:
        session.reset()
        session.feed(tokens[:PROMPT])

    def generation() -> Iterator[object]:
        for _ in count():
            prompt()
            yield from (session.feed([token]) for token in tokens[PROMPT : 2 * PROMPT])

    return prompt if phase == "prompt" else generation().__next__
