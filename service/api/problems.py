"""Answering every error with an RFC 9457 problem document."""

import json
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from service.errors import Refusal, explain
from service.operations.service import EXPECTED_ERRORS, as_refusal

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def problem(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    match error:
        case RequestValidationError():
            refusal = Refusal(422, explain(error.errors()))
        case HTTPException():
            refusal, headers = Refusal(error.status_code, error.detail), error.headers
        case _:
            refusal = as_refusal(error)
    return Response(json.dumps(refusal.document()), refusal.status, headers or _HEADERS.get(refusal.status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return problem(error)

    for kind in (*EXPECTED_ERRORS, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)
