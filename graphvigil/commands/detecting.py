"""What the commands that run detectors share."""

import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from graphvigil import loading
from graphvigil.scoring.solving import Progress
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.engine.engine import Detector, Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.service.lifecycle import Service
from graphvigil.terminal import json_of, print_alert, progress_bar


def detector_bar(detector: Detector) -> AbstractContextManager[Progress]:
    return progress_bar(
        detector.name, "replicates" if isinstance(detector, ScanDetector) else "LPs"
    )


def service_for(settings: Settings) -> Service:
    return Service(settings, print_alert, detector_bar)


def serve(service: Service, *, exit_when_idle: bool, accept_gaps: bool = False) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stop())
    service.run(loading.start, exit_when_idle=exit_when_idle, accept_gaps=accept_gaps)


def scores_writer(path: Path | None, settings: Settings, *inputs: Path) -> Callable[[Engine], None]:
    """Checks `--scores` before the long work, and returns what writes it afterwards."""
    if path is None:
        return lambda _: None
    if not any(detector.subgraph for detector in settings.detectors):
        raise InputError("there is no subgraph detector, whose scores --scores would write")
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

    def write(core: Engine) -> None:
        try:
            path.write_bytes(json_of(core.query_of(None).ranking()))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    return write
