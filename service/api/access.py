"""Middleware that decides who may make a request, and how large it may be."""

import asyncio
import time
from contextlib import suppress
from ipaddress import ip_address
from math import inf
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from db import tokens
from db.database import Database, StorageError
from service.api.problems import problem
from service.errors import Refusal
from service.settings import Settings

_POSTS_THAT_ONLY_READ = ("/v1/kernels/lookup", "/v1/models/lookup", "/v1/check")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Access:
    """Once tokens exist, every request for data needs one. Until then, only local programs and our pages may ask."""

    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app, self._database = app, database
        self._exposed = not is_loopback(settings.host)
        self._tokens, self._trusted_until = tokens.Snapshot(True, {}), -inf

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] != "/healthz":
            try:
                await self._admit(scope["method"], scope["path"], Headers(scope=scope))
            except (Refusal, StorageError) as error:
                app = problem(error)
        await app(scope, receive, send)

    async def _admit(self, method: str, path: str, headers: Headers) -> None:
        """Reading the tokens would double the cost of a poll, so a recent reading may admit. Only a new one refuses."""
        if (now := time.monotonic()) < self._trusted_until:
            with suppress(Refusal):
                return self._judge(self._tokens, method, path, headers)
        found = await asyncio.to_thread(self._read_tokens)
        self._tokens, self._trusted_until = found, now + tokens.TRUSTED_SECONDS
        self._judge(found, method, path, headers)

    def _read_tokens(self) -> tokens.Snapshot:
        with self._database.read() as session:
            return tokens.Snapshot.of(session)

    def _judge(self, known: tokens.Snapshot, method: str, path: str, headers: Headers) -> None:
        if not (self._exposed or known.in_use):
            return _refuse_foreigners(headers)
        if not path.startswith(("/v1", "/metrics")):
            return None
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(401, "this server needs a token, as `Authorization: Bearer TOKEN`")
        if (is_read_only := known.is_read_only(secret.strip())) is None:
            raise Refusal(401, "this token is unknown or revoked")
        if is_read_only and method not in ("GET", "HEAD") and path not in _POSTS_THAT_ONLY_READ:
            raise Refusal(403, "this token is read-only")


def _refuse_foreigners(headers: Headers) -> None:
    """Any web page can make its visitor's browser call a loopback server, or point its own name at one."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        raise Refusal(403, "without tokens, this server answers only to a loopback Host")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Refusal(403, "without tokens, this server refuses requests from another Origin")


class BodyLimit:
    """Refuses a body by its stated length before reading any of it, and otherwise as soon as too much has arrived."""

    def __init__(self, app: ASGIApp, limit: int, larger: dict[str, int]) -> None:
        """`larger` has the limits of the paths that take files."""
        self._app, self._limit, self._larger = app, limit, larger

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        limit, size = self._larger.get(scope["path"], self._limit), 0
        too_large = HTTPException(413, f"the body passes this server's limit of {limit} bytes")
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            return await problem(too_large)(scope, receive, send)

        async def receive_counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > limit:
                raise too_large  # FastAPI would turn any other exception into a 400
            return message

        await self._app(scope, receive_counted, send)
