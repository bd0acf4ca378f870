"""Serves HTTP from its own thread, whatever the service is doing."""

import socket
import ssl
import threading

import uvicorn

from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.access import TlsSettings
from graphvigil.stream.web.app import application
from graphvigil.stream.web.context import Context
from graphvigil.stream.web.guard import Guard


class HttpServer:
    """The HTTP server, which listens from when it is made until it is closed."""

    def __init__(self, address: tuple[str, int], context: Context) -> None:
        host, port = address
        self.renew(context.settings().tls)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server(address, family=family)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name, port = f"[{host}]" if ":" in host else host, listener.getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://{name}:{port}"
        config = uvicorn.Config(
            Guard(application(context), context),
            ssl_context_factory=(lambda *_: self._renewable()) if self._tls else None,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            timeout_graceful_shutdown=2,
        )
        self._context, self._server = context, uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def renew(self, tls: TlsSettings | None) -> None:
        """Load the TLS certificate anew, for later connections. If that fails, the old one
        stays."""
        self._tls = tls.load() if tls else None

    def _renewable(self) -> ssl.SSLContext:
        """Return a TLS context that gives each connection the certificate that was read last."""
        assert self._tls
        self._tls.sni_callback = lambda client, *_: setattr(client, "context", self._tls)
        return self._tls

    def close(self) -> None:
        """Shut the HTTP server down: end the clients' alert streams, fail queued queries to the
        engine, and stop listening."""
        self._context.closing.set()
        self._context.requests.close()
        self._server.should_exit = True
        self._thread.join(3)
