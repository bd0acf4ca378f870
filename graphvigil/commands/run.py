"""`graphvigil run`."""

import logging
import signal
import sys
from contextlib import AbstractContextManager
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.records import starting_graph
from graphvigil.terminal import print_alert, progress_bar
from scoring.solving import Progress
from stream.core import Detector
from stream.detectors.scan import ScanDetector
from stream.errors import InputError
from stream.service import Service
from stream.settings import Settings

log = logging.getLogger(__name__)


@click.command()
@options.config
@options.exit_when_idle
def command(config: Path, exit_when_idle: bool) -> None:
    """Run the service: read the sources, watch the graph, and print and deliver alerts."""
    settings = load_settings(config)
    if not (settings.sources or exit_when_idle):
        raise InputError(f"{config}: there is nothing to follow without `sources`")
    serve(settings, exit_when_idle=exit_when_idle)


def detector_bar(detector: Detector) -> AbstractContextManager[Progress]:
    return progress_bar(
        detector.name, "replicates" if isinstance(detector, ScanDetector) else "LPs"
    )


def serve(settings: Settings, *, exit_when_idle: bool) -> None:
    service = Service(settings, print_alert, detector_bar)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stop())
    if undelivered := service.run(starting_graph(settings.graph), exit_when_idle=exit_when_idle):
        log.error("%d alerts were printed, but not delivered to their subscriptions.", undelivered)
        sys.exit(1)
