"""Every error as an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from db.database import DiskFull, StorageError
from service.errors import Refusal, explain

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def problem(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    match error:
        case Refusal():
            refusal = error
        case RequestValidationError():
            refusal = Refusal(422, explain(error.errors()))
        case HTTPException():
            refusal, headers = Refusal(error.status_code, error.detail), error.headers
        case StorageError():
            refusal = Refusal(507 if isinstance(error, DiskFull) else 503, str(error))
        case _:
            refusal = Refusal(500, "a fault in the server; its log has the details")
    status = refusal.status
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": refusal.detail}
    return Response(json.dumps(body | refusal.fields), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return problem(error)

    for kind in (Refusal, RequestValidationError, HTTPException, StorageError, Exception):
        app.add_exception_handler(kind, handle)
