"""What a Tilewright service answers with: records, and errors."""

from collections.abc import Mapping
from typing import Any


class Record(dict[str, Any]):
    """A JSON object from the server. `job["state"]` and `job.state` are the same."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class ServiceError(Exception):
    """The server said no, or could not be reached. `problem` is its problem document, if it sent one."""

    def __init__(self, detail: str, problem: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.problem = Record(problem or {})
        self.status: int | None = self.problem.get("status")


class DefinitionError(ServiceError, ValueError):
    """A fault in a definition. The message shows its line, with a mark under the column."""


class JobFailed(ServiceError):
    """A job ended with no kernel to offer."""

    def __init__(self, job: Record) -> None:
        super().__init__(f"job {job.id} {job.state}: {job.error or 'it has no kernel'}")
        self.job = job
