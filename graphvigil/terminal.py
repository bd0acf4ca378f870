"""Logs and progress bars on standard error, with control characters in a user's text escaped."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event
from tqdm import tqdm

from graphvigil.runtime.progress import Progress

log = logging.getLogger(__name__)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escape the characters of a text that a terminal would act on."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class _Log(logging.Handler):
    """Writes to standard error. A command may read a file more than once, so unless it `repeats`,
    each message of the files' readers is written once."""

    def __init__(self, *, repeats: bool) -> None:
        super().__init__()
        self._repeats, self._said = repeats, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._repeats and record.name.startswith("graphvigil.files"):
            if record.getMessage() in self._said:
                return
            self._said.add(record.getMessage())
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        record.line = level + printable(record.getMessage())
        tqdm.write(self.format(record), file=sys.stderr)


class _Compiling(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, _: object) -> None:
        if not self.said:
            self.said = True
            log.info(
                "Compiling what this command needs, which can take up to a minute. It is kept "
                "for later runs, though other commands and options may compile parts of their own."
            )

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def start_logging(verbose: bool, *, timestamps: bool) -> Iterator[None]:
    handler, root = _Log(repeats=timestamps), logging.getLogger()
    handler.setFormatter(logging.Formatter("%(asctime)s " * timestamps + "%(line)s"))
    root.addHandler(handler)
    logging.getLogger("urllib3").propagate = False  # its warnings quote URLs, which may be secret
    for name in ("graphvigil", *["kafka"] * verbose):
        logging.getLogger(name).setLevel(logging.INFO)
    # The client complains of every retry; what matters is reported once, in our own words.
    logging.getLogger("kafka").propagate = verbose
    try:
        with event.install_listener("numba:compile", _Compiling()):
            yield
    finally:
        root.removeHandler(handler)


def bar(what: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None) -> Any:
    """Make a progress bar, which appears only on a terminal and only after a second."""
    options: dict[str, Any] = {"disable": None, "delay": 1, "leave": False, "unit_scale": True}
    return tqdm(items, printable(what), total, unit=f" {unit}", **options)


@contextmanager
def progress_bar(what: str, unit: str) -> Iterator[Progress]:
    with bar(what, unit) as shown:

        def progress(done: int, total: int) -> None:
            if total:
                shown.total = total
                shown.update(done - shown.n)

        yield progress
