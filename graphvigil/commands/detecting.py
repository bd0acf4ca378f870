"""Progress bars, exit status and `--scores`, for the commands that run detectors."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from graphvigil.reports.printing import json_of
from graphvigil.runtime.progress import Progress
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.base import Detector
from graphvigil.stream.detectors.rule.detector import RuleDetector
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import format_time
from graphvigil.terminal import progress_bar

log = logging.getLogger(__name__)


def detector_bar(detector: Detector[Any, Any]) -> AbstractContextManager[Progress]:
    """Return a progress bar for one job of a detector."""
    return progress_bar(detector.name, detector.unit)


def fail_if(failure: str | None) -> None:
    """Log the reason why a run could not use its input, and exit with 1. Do nothing if there is
    none."""
    if failure:
        log.error("%s", failure)
        sys.exit(1)


def warn_of_open_waits(engine: Engine) -> None:
    """Warn if the last events of an input leap so far that they have ended no rule's wait."""
    for rule in engine.detectors.of(RuleDetector):
        if rule.holds_back:
            log.warning(
                "%s has ended no wait after %s: the events after that are too few to bear out "
                "their leap in time. If their dates are right, add two `heartbeat` events.",
                *(rule.name, format_time(max(0.0, engine.clock.reached))),
            )


def scores_writer(path: Path | None, settings: Settings, *inputs: Path) -> Callable[[Engine], None]:
    """Check the path of `--scores` before a long run, and return a function that writes the scores
    there afterwards."""
    if path is None:
        return lambda _: None
    if not any(detector.key == "subgraph" for detector in settings.detectors):
        raise InputError("there is no subgraph detector, whose scores --scores would write")
    used = (
        *inputs,
        settings.graph.nodes,
        settings.graph.edges,
        settings.graph.boundaries,
        *settings.history,
        *(s.file for s in settings.sources),
    )
    if path.resolve() in (file.resolve() for file in used if file):
        raise InputError(f"{path}: --scores would overwrite an input")
    if not path.parent.is_dir():
        raise InputError(f"{path}: its folder does not exist")

    def write(engine: Engine) -> None:
        try:
            path.write_bytes(json_of(engine.detectors.subgraph(None).ranking()))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    return write
