"""HTTP requests that end by a deadline, however slowly the other side answers."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

TIMEOUT = 15.0


class Client:
    """Makes requests to one server, one at a time. It follows no redirect.

    A URL can hold a secret, so messages should name only `host`.
    """

    def __init__(self, url: str, timeout: float = TIMEOUT) -> None:
        self._url, self.host = url, urlsplit(url).netloc.rpartition("@")[2]
        self._adapter, self._session = _Adapter(timeout), requests.Session()
        self._session.headers["user-agent"] = f"graphvigil/{version('graphvigil')}"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, self._adapter)

    @contextmanager
    def request(self, method: str, path: str = "", **options: Any) -> Iterator[requests.Response]:
        """Send a request, and give the response with its body still to be read. Raises
        `ConnectionError` with a reason that is safe to show, also if the body is not read in
        time."""
        options |= {"allow_redirects": False, "stream": True, "timeout": self._adapter.timeout}
        try:
            with (
                self._adapter.deadline(),
                self._session.request(method, self._url + path, **options) as answer,
            ):
                yield answer
        except (OSError, ValueError) as error:
            raise ConnectionError(f"cannot reach {self.host} ({type(error).__name__})") from None

    def close(self) -> None:
        """Close the client's connections."""
        self._session.close()


def parse_date(header: str) -> float | None:
    """The Unix time of an HTTP date, if it is one."""
    try:
        return parsedate_to_datetime(header).timestamp()
    except (ValueError, OverflowError):
        return None


class _Adapter(HTTPAdapter):
    """A `requests` adapter that cuts the connection when the whole response is overdue. The
    library's own timeout is for each read, so a byte now and then would put it off for ever."""

    def __init__(self, timeout: float) -> None:
        super().__init__()
        self.timeout, self._overdue = timeout, False
        self._watched: tuple[threading.Timer, socket.socket] | None = None

    @contextmanager
    def deadline(self) -> Iterator[None]:
        self._overdue = False
        try:
            yield
        finally:
            if self._watched:
                (timer, copy), self._watched = self._watched, None
                timer.cancel()
                timer.join()
                copy.close()
            if self._overdue:  # an answer that was cut short can look whole
                raise requests.ReadTimeout

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        if pool.ConnectionCls is type(pool).ConnectionCls:
            watch = self._watch

            class Watched(pool.ConnectionCls):  # type: ignore[misc]
                def getresponse(self) -> Any:
                    watch(self.sock.fileno())
                    return super().getresponse()

            pool.ConnectionCls = Watched
        return pool

    def _watch(self, descriptor: int) -> None:
        copy = socket.socket(fileno=os.dup(descriptor))
        timer = threading.Timer(self.timeout, self._cut, [copy])
        timer.daemon, self._watched = True, (timer, copy)
        timer.start()

    def _cut(self, copy: socket.socket) -> None:
        self._overdue = True
        with suppress(OSError):
            copy.shutdown(socket.SHUT_RDWR)
