"""Writes alerts as JSON lines: to a file, or to whoever shows them."""

import os
from collections.abc import Callable
from pathlib import Path

from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import EndedError, Receiver, UndeliveredError


class FileReceiver(Receiver):
    """A file to append alerts to. It is opened each time, so it can be rotated, and a line that a
    crash tore is ended."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def deliver(self, alert: Alert) -> None:
        """Write one alert."""
        try:
            with self._path.open("a+b") as file:
                torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                file.write(b"\n" * bool(torn) + alert.json() + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise UndeliveredError(f"cannot write to {self._path}: {error.strerror}") from None


class Display(Receiver):
    """A function that shows each alert, as on standard output."""

    quick = True

    def __init__(self, show: Callable[[Alert], None]) -> None:
        self._show = show

    def deliver(self, alert: Alert) -> None:
        """Write one alert."""
        try:
            self._show(alert)
        except BrokenPipeError:
            raise EndedError("nobody reads it any more") from None
        except OSError as error:
            raise UndeliveredError(str(error.strerror)) from None
