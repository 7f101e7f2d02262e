"""The ways in which a user's input can be wrong. Any other exception from the compiler is a bug."""

from collections.abc import Iterable


class DefinitionError(ValueError):
    """A fault in an operator's definition or parameters. Lines and columns count from 1."""

    def __init__(self, cause: str, line: int = 1, column: int = 1, is_of_params: bool = False) -> None:
        super().__init__(cause, line, column, is_of_params)
        self.cause, self.line, self.column, self.is_of_params = cause, line, column, is_of_params

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.cause}"


class ScheduleError(ValueError):
    """An illegal step. `position` is its index in the schedule, and `step` its name."""

    def __init__(
        self, reason: str, choices: Iterable[str] = (), step: str | None = None, position: int | None = None
    ) -> None:
        self.reason, self.choices, self.step, self.position = reason, tuple(choices), step, position
        super().__init__(reason, self.choices, step, position)

    def __str__(self) -> str:
        where = "" if self.position is None else f"step {self.position + 1}{f' ({self.step})' if self.step else ''}: "
        return where + self.reason + (f"; legal choices: {', '.join(self.choices)}" if self.choices else "")


class ModelError(ValueError):
    """A model that is corrupt, past a limit or not supported. `unsupported` has a line for each such operator."""

    def __init__(self, cause: str, unsupported: Iterable[str] = ()) -> None:
        self.cause, self.unsupported = cause, tuple(unsupported)
        super().__init__(cause, self.unsupported)

    def __str__(self) -> str:
        return "\n  ".join([self.cause, *self.unsupported])
