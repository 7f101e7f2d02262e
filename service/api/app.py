"""The application: routes, guards, and the processes that live as long as it does."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from prometheus_client import CollectorRegistry

from db.database import Database
from service import dashboard
from service.analysis.pool import Analysts
from service.api import catalog, jobs, kernels, monitoring, problems, uploads
from service.api.access import Access, BodyLimit
from service.api.context import Service
from service.api.waiting import Waiters
from service.jobs.fleet import Fleet
from service.jobs.supervisor import Supervisor
from service.schemas import Problem
from service.settings import Settings

SEARCHER = "service.jobs.search_process:searcher"


def create_app(
    settings: Settings, database: Database, fleet: Fleet | None, *, embedded: bool = False, searcher: str = SEARCHER
) -> FastAPI:
    """Without a fleet it runs no jobs.

    An `embedded` application serves only the command that made it: it needs no guards, and keeps to its own jobs.
    """

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with ExitStack() as stack:
            analysts = stack.enter_context(closing(Analysts(settings)))
            waiters = stack.enter_context(closing(Waiters(database)))
            reserved: list[int] | None = [] if embedded else None
            supervisor = None
            if fleet:
                analysts.warm_up()
                supervisor = Supervisor(settings, database, fleet, searcher, waiters.look_again, reserved)
                stack.callback(supervisor.close)
            app.state.service = Service(
                settings, database, analysts, waiters, supervisor, reserved, fleet.missing if fleet else {}
            )
            yield

    # FastAPI's own documentation pages are left out, because they load scripts from another host.
    app = FastAPI(
        lifespan=lifespan, docs_url=None, redoc_url=None, generate_unique_id_function=lambda route: route.name
    )
    problems.install(app)
    for routes in (jobs, uploads, kernels, catalog):
        app.include_router(routes.router)
    if embedded:
        return app
    app.include_router(monitoring.router)
    app.include_router(dashboard.router)
    app.state.metrics = CollectorRegistry()
    app.state.metrics.register(monitoring.Contents(database))
    larger = {uploads.PATH: settings.max_model_bytes + settings.max_body_bytes}
    app.add_middleware(BodyLimit, limit=settings.max_body_bytes, larger=larger)
    app.add_middleware(Access, settings=settings, database=database)
    app.add_middleware(monitoring.Observed, registry=app.state.metrics)
    app.openapi = lambda: _openapi(app)  # type: ignore[method-assign]
    return app


def _openapi(app: FastAPI) -> dict[str, Any]:
    """FastAPI's document, with the errors and tokens that this server really uses."""
    if app.openapi_schema is None:
        document = get_openapi(title="Tilewright", version="1", routes=app.routes)
        schemas = document["components"]["schemas"]
        del schemas["HTTPValidationError"], schemas["ValidationError"]
        schemas["Problem"] = Problem.model_json_schema()
        content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
        for path in document["paths"].values():
            for operation in path.values():
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = {"description": "A problem", "content": content}
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi_schema = document | {"security": [{"token": []}, {}]}
    return app.openapi_schema
