"""Answering every error with an RFC 9457 problem document."""

import asyncio
import json
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.errors import Refusal, explain
from service.operations.service import EXPECTED_ERRORS, as_refusal

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}


def problem(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    match error:
        case RequestValidationError():
            is_malformed = any(each["type"] == "json_invalid" for each in error.errors())
            names = [each["loc"][1] for each in error.errors() if each["loc"][:1] == ("body",) and each["loc"][1:]]
            field = {"field": names[0]} if names and not is_malformed else {}
            refusal = Refusal(400 if is_malformed else 422, explain(error.errors()), field)
        case HTTPException():
            refusal, headers = Refusal(error.status_code, error.detail), error.headers
        case _:
            refusal = as_refusal(error)
    return Response(json.dumps(refusal.document()), refusal.status, headers or _HEADERS.get(refusal.status), MEDIA_TYPE)


class Interrupted:
    """Middleware for a request that is still arriving, or being worked on, when the server has to stop."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        may_answer = scope["type"] == "http"

        async def note_answer(message: Message) -> None:
            nonlocal may_answer
            may_answer = False
            await send(message)

        try:
            await self._app(scope, receive, note_answer)
        except asyncio.CancelledError:
            if not may_answer:
                raise
            await problem(Refusal(503, "the server is stopping; send the request again"))(scope, receive, send)


def install(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return problem(error)

    for kind in (*EXPECTED_ERRORS, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, handle)
