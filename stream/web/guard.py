"""Authentication: finds out who sends a request, before any body is read.

With tokens, those are the only proof, and no cookie lets another page borrow one. Without any, the
service is on loopback, where the danger is a page in the operator's browser: one of another origin,
or one whose own name has been made to resolve to this machine.
"""

from dataclasses import dataclass
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphvigil.stream.config import is_loopback
from graphvigil.stream.settings.access import Role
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


@dataclass
class Caller:
    """The sender of one request."""

    name: str
    """The name of the caller's token. It is empty for `token`, and where no token is needed."""
    role: Role
    created: str = ""
    """For the audit log, a handler that creates something puts its id or name here."""

    def author(self, typed: str = "") -> str:
        """Return the author to record for an action: the name of the caller's token, or if it has
        none the name that the user `typed`."""
        return self.name or typed


class Guard:
    """ASGI middleware that refuses unknown callers, and adds the headers that protect a page."""

    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Authenticate a request and check its stated size, then refuse it or pass it on. The
        response gets security headers."""
        public = scope["path"] in _PUBLIC or scope["path"].startswith(_STATIC)

        async def sealed(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache = {"cache-control": "no-cache" if public else "no-store"}
                MutableHeaders(scope=message).update(_HEADERS | cache)
            await send(message)

        headers = Headers(scope=scope)
        caller = None if public else identify(self._context, headers)
        scope.setdefault("state", {})["caller"] = caller
        refused = caller if isinstance(caller, Response) else None
        most = MAX_POSTED if scope["path"] == f"{API}/events" else MAX_BODY
        if not refused and int(headers.get("content-length", 0)) > most:
            refused = JSONResponse({"detail": f"the body is larger than {most:,} bytes"}, 413)
        await (refused or self._app)(scope, receive, sealed)


def identify(context: Context, headers: Headers) -> Caller | Response:
    """Return the caller of a request, or else the answer that refuses the request."""
    if tokens := context.settings().all_tokens:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        for each in tokens if scheme.lower() == "bearer" else ():
            if compare_digest(given.strip().encode(), each.token.get_secret_value().encode()):
                return Caller(each.name, each.role)
        detail = "send one of the service's tokens, as `Authorization: Bearer TOKEN`"
        return JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    origin = f"{'https' if context.settings().tls else 'http'}://{host}"
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if not is_loopback(name):
        detail = "without a `token`, the service answers only as localhost or 127.0.0.1"
    elif foreign or headers.get("origin", origin) != origin:
        detail = "pages of other origins may not use this service"
    else:
        return Caller("", "admin")
    return JSONResponse({"detail": detail}, 403)
