"""The service's own way of saying no."""

from collections.abc import Mapping, Sequence
from typing import Any

NEEDS_ONNX = "models need the `onnx` extra: pip install '.[onnx]' in Tilewright's checkout"


class Refusal(Exception):
    """A message for the user, with the HTTP status and any further fields of its problem document."""

    def __init__(self, status: int, detail: str, fields: dict[str, object] | None = None) -> None:
        super().__init__(status, detail, fields)
        self.status, self.detail, self.fields = status, detail, fields or {}

    def __str__(self) -> str:
        return self.detail


def explain(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's complaints in one line."""

    def one(error: Mapping[str, Any]) -> str:
        path = error["loc"][1:] if error["loc"][:1] in (("body",), ("query",), ("path",), ("header",)) else error["loc"]
        if error["type"] == "json_invalid":
            return f"the body is not JSON: {error['ctx']['error']} at character {path[0]}"
        if not path and error["type"] in ("missing", "model_attributes_type", "model_type"):
            return "the body must be a JSON object, sent as application/json"
        message = "there is no such field" if error["type"] == "extra_forbidden" else str(error["msg"])
        return f"{'.'.join(map(str, path)):.80}: {message}" if path else message

    return "; ".join(map(one, errors[:5]))
