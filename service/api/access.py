"""Who may ask, and how much they may send."""

import asyncio
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from db import tokens
from db.database import Database, StorageError
from service.api.problems import problem
from service.errors import Refusal
from service.settings import Settings

_POSTS_THAT_ONLY_READ = ("/v1/kernels/lookup", "/v1/check")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Access:
    """With tokens, data needs one. Without, only this machine's programs and the server's own pages are answered."""

    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app, self._database = app, database
        self._exposed = not is_loopback(settings.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] != "/healthz":
            try:
                await asyncio.to_thread(self._admit, scope["method"], scope["path"], Headers(scope=scope))
            except (Refusal, StorageError) as error:
                app = problem(error)
        await app(scope, receive, send)

    def _admit(self, method: str, path: str, headers: Headers) -> None:
        with self._database.read() as session:
            if not (self._exposed or tokens.in_use(session)):
                return _refuse_foreigners(headers)
            if not path.startswith(("/v1", "/metrics")):
                return None
            scheme, _, secret = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer":
                raise Refusal(401, "this server needs a token, as `Authorization: Bearer TOKEN`")
            token = tokens.match(session, secret.strip())
        if token is None:
            raise Refusal(401, "this token is unknown or revoked")
        if token.read_only and method not in ("GET", "HEAD") and path not in _POSTS_THAT_ONLY_READ:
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
    def __init__(self, app: ASGIApp, limit: int, larger: dict[str, int]) -> None:
        """`larger` has the limits of paths that take files."""
        self._app, self._limit, self._larger = app, limit, larger

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size = int(Headers(scope=scope).get("content-length", 0))
        limit = self._larger.get(scope["path"], self._limit)
        body, more = bytearray(), True
        while more and size <= limit:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            size, more = len(body), message.get("more_body", False)
        if size > limit:
            refusal = Refusal(413, f"the body passes this server's limit of {limit} bytes")
            return await problem(refusal)(scope, receive, send)
        pending: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return pending.pop() if pending else await receive()

        await self._app(scope, replay, send)
