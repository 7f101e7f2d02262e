"""The errors that the service reports to its users."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from compiler.errors import DefinitionError, ModelError, ScheduleError
from compiler.ir.sizes import NeedsFixedSize


class Refusal(Exception):
    """A message for the user, with the HTTP status and any further fields of its problem document."""

    def __init__(self, status: int, detail: str, fields: dict[str, object] | None = None) -> None:
        super().__init__(status, detail, fields)
        self.status, self.detail, self.fields = status, detail, fields or {}

    def __str__(self) -> str:
        return self.detail

    def document(self) -> dict[str, object]:
        """As an RFC 9457 problem document."""
        title = HTTPStatus(self.status).phrase
        return {"type": "about:blank", "title": title, "status": self.status, "detail": self.detail} | self.fields


@contextmanager
def refusing() -> Iterator[None]:
    """Turn the compiler's errors about a user's input into refusals."""
    try:
        yield
    except DefinitionError as error:
        place: dict[str, object] = {"line": error.line, "column": error.column, "cause": error.cause}
        raise Refusal(422, str(error), place | ({"field": "params"} if error.is_of_params else {})) from None
    except ScheduleError as error:
        fields: dict[str, object] = {"step": error.step, "position": error.position, "choices": error.choices}
        raise Refusal(422, str(error), fields) from None
    except ModelError as error:
        raise Refusal(422, str(error), {"unsupported": error.unsupported} if error.unsupported else {}) from None
    except NeedsFixedSize as error:
        raise Refusal(422, f"this cannot take a range: {error}") from None


def explain(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's validation errors as one line."""

    def one(error: Mapping[str, Any]) -> str:
        path = error["loc"][1:] if error["loc"][:1] in (("body",), ("query",), ("path",), ("header",)) else error["loc"]
        if error["type"] == "json_invalid":
            return f"the body is not JSON: {error['ctx']['error']} at character {path[0]}"
        if not path and error["type"] in ("missing", "model_attributes_type", "model_type"):
            return "the body must be a JSON object, sent as application/json"
        message = "there is no such field" if error["type"] == "extra_forbidden" else str(error["msg"])
        return f"{'.'.join(map(str, path)):.80}: {message}" if path else message

    return "; ".join(map(one, errors[:5]))
