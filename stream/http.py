"""Serves /metrics, /healthz and /readyz from its own thread, whatever the service is doing."""

import socket
import threading
from collections.abc import Callable

import uvicorn
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from stream.errors import InputError


class HttpServer:
    def __init__(
        self,
        address: tuple[str, int],
        registry: Callable[[], CollectorRegistry],
        unready: Callable[[], str | None],
    ) -> None:
        async def metrics(request: Request) -> Response:
            encode, content_type = choose_encoder(request.headers.get("accept", ""))
            return Response(encode(registry()), media_type=content_type)

        async def healthz(request: Request) -> Response:
            return PlainTextResponse("ok\n")

        async def readyz(request: Request) -> Response:
            reason = unready()
            return PlainTextResponse(f"{reason or 'ready'}\n", 503 if reason else 200)

        host, port = address
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        app = Starlette(
            routes=[Route(f"/{page.__name__}", page) for page in (metrics, healthz, readyz)]
        )
        self._server = uvicorn.Server(
            uvicorn.Config(app, log_config=None, log_level="error", timeout_graceful_shutdown=1)
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(2)
