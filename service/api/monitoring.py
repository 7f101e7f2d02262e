"""Health, Prometheus metrics and the log of requests."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import text
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from db import jobs, kernels, workers
from db.database import Database
from service.schemas import DEFAULT_TARGET, State

log = logging.getLogger(__name__)


def make_router(database: Database, registry: CollectorRegistry) -> APIRouter:
    router = APIRouter(tags=["monitoring"])
    registry.register(Contents(database))

    @router.get("/healthz")
    def health() -> dict[str, str]:
        """Answers 503 while the database cannot be reached."""
        with database.read() as session:
            session.execute(text("SELECT 1"))
        return {"status": "ok"}

    @router.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return router


class Contents(Collector):
    """Figures from the database, which are the same on every server."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.read() as session:
            by_state = dict.fromkeys(get_args(State), 0) | jobs.count_by_state(session)
            by_target = Counter(worker.target for worker in workers.online(session))
            yield _gauges("tilewright_jobs", "Stored jobs.", "state", by_state)
            yield _gauges("tilewright_workers", "Workers that are online.", "target", {DEFAULT_TARGET: 0, **by_target})
            yield GaugeMetricFamily("tilewright_trials", "Stored trials.", jobs.count_trials(session))
            yield GaugeMetricFamily("tilewright_kernels", "Stored kernels.", kernels.count(session))


def _gauges(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


class Observed:
    """Middleware that times and logs each request."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "tilewright_http_request_seconds", "Time to answer a request.", ["route", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            seconds = time.perf_counter() - started
            self._seconds.labels(getattr(scope.get("route"), "name", "none"), status).observe(seconds)
            fields = {"method": scope["method"], "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
            log.log(logging.WARNING if status >= 500 else logging.DEBUG, "request", extra=fields)
