"""What the commands that run detectors share."""

import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from graphvigil import loading
from graphvigil.terminal import json_of, print_alert, progress_bar
from scoring.solving import Progress
from stream.core import Core, Detector
from stream.detectors.scan import ScanDetector
from stream.errors import InputError
from stream.service import Service
from stream.settings.service import Settings

log = logging.getLogger(__name__)


def detector_bar(detector: Detector) -> AbstractContextManager[Progress]:
    return progress_bar(
        detector.name, "replicates" if isinstance(detector, ScanDetector) else "LPs"
    )


def service_for(settings: Settings) -> Service:
    return Service(settings, print_alert, detector_bar)


def serve(service: Service, *, exit_when_idle: bool) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stop())
    if undelivered := service.run(loading.start, exit_when_idle=exit_when_idle):
        log.error("%d alerts were printed, but not delivered to their subscriptions.", undelivered)
        sys.exit(1)


def scores_writer(path: Path | None, core: Core, *inputs: Path) -> Callable[[], None]:
    """Checks `--scores` before the long work, and returns what writes it afterwards."""
    if path is None:
        return lambda: None
    core.query_of(None)
    settings = core.settings
    used = (
        *inputs,
        settings.graph.nodes,
        settings.graph.edges,
        *settings.history,
        *(s.file for s in settings.sources),
    )
    if path.resolve() in (file.resolve() for file in used if file):
        raise InputError(f"{path}: --scores would overwrite an input")
    if not path.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")

    def write() -> None:
        try:
            path.write_bytes(json_of(core.query_of(None).ranking()))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    return write
