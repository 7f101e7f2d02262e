"""The dashboard: one page at every view's address, and its static files. All data comes through the public API."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

_LISTS = ("/jobs", "/kernels", "/history")
_VIEWS = ("/", "/compare", "/new", "/workers", *_LISTS, *(f"{path}/{{item}}" for path in _LISTS))
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "font-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser refuses innerHTML and its kin outright
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # always revalidated, so that an upgrade never mixes old modules with new
}
_FILES = StaticFiles(directory=Path(__file__).with_name("static"))

router = APIRouter(include_in_schema=False)


@router.api_route("/static/{path:path}", methods=["GET", "HEAD"])
async def static_file(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response


async def page(request: Request) -> Response:
    return await static_file(request, "index.html")


for _view in _VIEWS:
    router.add_api_route(_view, page, methods=["GET", "HEAD"])
