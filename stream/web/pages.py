"""The pages beside the API: the console, the API's own documentation, metrics and health."""

from fastapi import APIRouter, Depends, FastAPI, Request
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from graphvigil.stream.settings.access import INCLUDED_ROLES
from graphvigil.stream.web.access import authorised, needs
from graphvigil.stream.web.console import FOLDER
from graphvigil.stream.web.context import Served
from graphvigil.stream.web.guard import API, Caller, identify

_router = APIRouter(include_in_schema=False)


def add_to(app: FastAPI) -> None:
    """Add the console, API documentation, metrics and health routes to an application, with their
    static files."""
    app.include_router(_router)
    app.mount("/console", StaticFiles(directory=FOLDER))
    app.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))


@_router.api_route("/", methods=["GET", "HEAD"])
async def console() -> Response:
    """The console's one page."""
    return FileResponse(FOLDER / "index.html")


@_router.api_route(f"{API}/docs", methods=["GET", "HEAD"])
async def docs() -> Response:
    """The page on which to read and try the API."""
    return FileResponse(FOLDER / "openapi.html")


@_router.api_route(
    "/metrics",
    methods=["GET", "HEAD"],
    dependencies=[Depends(authorised)],
    openapi_extra=needs("read"),
)
async def metrics(request: Request, context: Served) -> Response:
    """The Prometheus metrics, of which there are none while the service starts."""
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    running = context.running()
    registry = running.metrics.registry if running else CollectorRegistry()
    return Response(encode(registry), media_type=content_type)


@_router.api_route("/healthz", methods=["GET", "HEAD"])
async def healthz() -> Response:
    """Says that the process is alive."""
    return PlainTextResponse("ok\n")


@_router.api_route("/readyz", methods=["GET", "HEAD"])
async def readyz(request: Request, context: Served) -> Response:
    """Say whether the service is ready. The reason why not can name a broker, so only callers who
    may read the API get it."""
    if not (reason := context.unready()):
        return PlainTextResponse("ready\n")
    caller = identify(context, request.headers)
    may_read = isinstance(caller, Caller) and "read" in INCLUDED_ROLES[caller.role]
    return PlainTextResponse(f"{reason if may_read else 'not ready'}\n", 503)
