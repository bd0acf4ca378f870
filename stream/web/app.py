"""Puts the routes together, and turns errors into answers."""

from functools import partial
from importlib.metadata import version

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from graphvigil.stream.delivery.dispatch import ConflictError
from graphvigil.stream.errors import InputError, UnknownError
from graphvigil.stream.state.store import StateError
from graphvigil.stream.web import (
    access,
    alerts,
    episodes,
    events,
    incidents,
    pages,
    silences,
    subscriptions,
)
from graphvigil.stream.web.context import Context
from graphvigil.stream.web.graph import detectors, edges, nodes, trials, why
from graphvigil.stream.web.guard import API, MAX_BODY
from graphvigil.stream.web.requests import BusyError
from graphvigil.stream.web.schemas import problems

_STATUSES = {
    InputError: 422,
    ClientDisconnect: 400,
    UnknownError: 404,
    ConflictError: 409,
    StateError: 503,
    BusyError: 503,
    RequestValidationError: 422,
}


def application(context: Context) -> FastAPI:
    """Build a service's FastAPI application: the API's routes and error handlers, the console,
    metrics and health pages."""
    app = FastAPI(
        title="graphvigil",
        summary="Post events, follow alerts, and look into the live graph and the archive.",
        version=version("graphvigil"),
        openapi_url=f"{API}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"logs": False},  # a failed validation would be recorded, secrets and all
    )
    app.state.context, app.state.bell = context, alerts.Bell(context)
    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, partial(_explained, status))
    # `Guard` checks the token. This only says so in the OpenAPI document.
    bearer = Depends(HTTPBearer(scheme_name="token", auto_error=False))
    checks = [bearer, Depends(access.authorised, scope="function")]
    triage, graph = (episodes, incidents, silences), (detectors, nodes, why, edges, trials)
    for module in (events, *triage, alerts, *graph, subscriptions, access):
        app.include_router(
            module.router, prefix=API, dependencies=checks, responses=problems(401, 403, 422, 503)
        )
    pages.add_to(app)
    return app


def _explained(status: int, _: Request, error: Exception) -> Response:
    """Turn an error into a JSON response. It never quotes the input, which may be a secret."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "the body"
        detail = f"{place}: {first['msg'].removeprefix('Value error, ')}"
    else:
        detail = str(error)
    retry = {"retry-after": "2"} if status == 503 else {}
    return JSONResponse({"detail": detail[:500].encode(errors="replace").decode()}, status, retry)
