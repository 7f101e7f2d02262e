"""The HTTP application: the routes, and the middleware that guards and observes them."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from prometheus_client import CollectorRegistry

from service import dashboard
from service.api import monitoring, problems, routes, uploads
from service.api.access import Access, BodyLimit
from service.api.waiting import Waiters
from service.operations.service import Service
from service.schemas import Problem

SLOW_THREADS = 32


def create_app(service: Service) -> FastAPI:
    settings, database = service.settings, service.database
    waiters, slow_threads, metrics = Waiters(database), ThreadPoolExecutor(SLOW_THREADS, "slow"), CollectorRegistry()
    service.listeners.append(waiters.look_again)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        waiters.start()
        yield
        waiters.close()
        slow_threads.shutdown(wait=False, cancel_futures=True)

    # FastAPI's own documentation pages are left out, because they load scripts from another host.
    app = FastAPI(
        lifespan=lifespan, docs_url=None, redoc_url=None, generate_unique_id_function=lambda route: route.name
    )
    app.state.waiters = waiters
    problems.install(app)
    app.include_router(routes.make_router(service, waiters, slow_threads))
    app.include_router(monitoring.make_router(database, metrics))
    app.include_router(dashboard.router)
    form_limit = settings.max_model_bytes + settings.max_body_bytes
    app.add_middleware(BodyLimit, limit=settings.max_body_bytes, larger=dict.fromkeys(uploads.PATHS, form_limit))
    app.add_middleware(Access, settings=settings, database=database)
    app.add_middleware(problems.Interrupted)
    app.add_middleware(monitoring.Observed, registry=metrics)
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
