"""Access control for HTTP requests, which is applied before any body is read.

With a token, that is the only proof, and no cookie lets another page borrow it. Without one the
service is on loopback, where the danger is a page in the operator's browser: one of another origin,
or one whose own name has been made to resolve to this machine.
"""

from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphvigil.stream.config import is_loopback
from graphvigil.stream.web.context import Context

API = "/api/v1"
MAX_BODY, MAX_POSTED = 100_000, 10_000_000
"""The largest body in bytes of any request, and of posted events. The routes hold a body of no
stated length to the same limits."""
_PUBLIC = frozenset(["/", "/healthz", "/readyz", f"{API}/docs", f"{API}/openapi.json"])
_STATIC = ("/console/", "/swagger/")
_HEADERS = {
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Guard:
    """ASGI middleware that refuses unauthorised requests, and adds the headers that protect a
    page."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer one request."""
        public = scope["path"] in _PUBLIC or scope["path"].startswith(_STATIC)

        async def sealed(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache = {"cache-control": "no-cache" if public else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | cache)
            await send(message)

        headers = Headers(scope=scope)
        refused = None if public else refusal(self._context, headers)
        most = MAX_POSTED if scope["path"] == f"{API}/events" else MAX_BODY
        if not refused and int(headers.get("content-length", 0)) > most:
            refused = JSONResponse({"detail": f"the body is larger than {most:,} bytes"}, 413)
        await (refused or self._app)(scope, receive, sealed)


def refusal(context: Context, headers: Headers) -> Response | None:
    """The answer to a request that is not allowed, or None if it is."""
    if token := context.settings().token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and compare_digest(
            given.strip().encode(), token.get_secret_value().encode()
        ):
            return None
        detail = "send the service's token, as `Authorization: Bearer TOKEN`"
        return JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        detail = "without a `token`, the service answers only as localhost or 127.0.0.1"
    elif headers.get("origin", f"http://{host}") != f"http://{host}" or headers.get(
        "sec-fetch-site"
    ) in ("cross-site", "same-site"):
        detail = "pages of other origins may not use this service"
    else:
        return None
    return JSONResponse({"detail": detail}, 403)
