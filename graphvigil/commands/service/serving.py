"""Builds and runs the service, for `run` and `demo`."""

import signal

from graphvigil.api import loading
from graphvigil.api.trials import try_rule
from graphvigil.commands.detecting import detector_bar
from graphvigil.files.starting import outlines_of
from graphvigil.files.tables.lists import read_list
from graphvigil.reports.printing import print_alert
from graphvigil.stream.config import Settings
from graphvigil.stream.service.lifecycle import Service


def service_for(settings: Settings) -> Service:
    """Return a service that prints its alerts and shows its progress."""
    return Service(settings, print_alert, detector_bar, outlines_of, read_list, try_rule)


def serve(service: Service, *, exit_when_idle: bool, accept_gaps: bool = False) -> None:
    """Run a service until a signal stops it."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stop())
    service.run(loading.start, exit_when_idle=exit_when_idle, accept_gaps=accept_gaps)
