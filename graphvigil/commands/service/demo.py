"""`graphvigil demo`."""

import logging
import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.commands.service.serving import serve, service_for
from graphvigil.simulation import CALM, CYCLE, PERIOD, SETTINGS, Simulation
from graphvigil.stream.config import Settings
from graphvigil.stream.events.schema import Event, encode
from graphvigil.stream.service.lifecycle import Service
from graphvigil.stream.settings.connections import Broker
from graphvigil.stream.sources.publish import front_of, publish

log = logging.getLogger(__name__)

TOPIC = "graph-events"
_PAST = CALM + CYCLE + 5
"""The number of simulated periods that lie before the demo's start. At their end, every kind of
detector is firing."""
_LIVE_PERIODS = 1800


@click.command()
@options.exit_when_idle
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--http", default="127.0.0.1:0", help="Where to serve.  [default: a free port]")
@click.option("--kafka", metavar="HOST:PORT", help=f"Only publish the events, to `{TOPIC}`.")
def command(exit_when_idle: bool, seed: int, http: str, kafka: str | None) -> None:
    """Run the whole service on a simulated network with planted incidents, with no broker.

    The simulation runs live for an hour, or with --kafka until it is stopped. With
    --exit-when-idle, a short one is read at once. GRAPHVIGIL_TOKEN sets the API's token.
    """
    log.info(
        "This is a SIMULATED network. The detectors are real, and are not told what is planted."
    )
    done = threading.Event()
    if kafka:
        broker = options.checked_options(Broker, {"bootstrap_servers": kafka})
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: done.set())
        batches = _live(seed, done, front_of(broker, TOPIC))
        for events in islice(batches, 1 if exit_when_idle else None):
            publish(broker, TOPIC, ((float(event.time or 0), event) for event in events))
        return
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "events.jsonl")).touch()
        token = os.environ.get("GRAPHVIGIL_TOKEN")
        given: dict[str, object] = {"state": folder, "http": http, "token": token}
        given |= {"sources": [{"file": file}]}
        given |= {"subscriptions": [{"name": "archive", "file": Path(folder, "alerts.jsonl")}]}
        service = service_for(options.checked_options(Settings, given | SETTINGS))
        if exit_when_idle:
            _append(file, _past(seed))
            return serve(service, exit_when_idle=True)
        log.info("Press Ctrl-C to stop.")
        feeder = threading.Thread(target=_feed, args=(service, file, seed, done))
        feeder.start()
        try:
            serve(service, exit_when_idle=False)
        finally:
            done.set()
            feeder.join()


def _feed(service: Service, file: Path, seed: int, done: threading.Event) -> None:
    while not service.ready:
        if done.wait(0.05):
            return
    _append(file, islice(_live(seed, done), _LIVE_PERIODS))
    log.info("The simulation has ended.")


def _append(path: Path, batches: Iterable[list[Event]]) -> None:
    for events in batches:
        with path.open("ab") as file:
            file.writelines(encode(event) + b"\n" for event in events)


def _past(seed: int) -> Iterator[list[Event]]:
    periods = CALM + 2 * CYCLE
    simulation = Simulation(seed, (time.time() // PERIOD - periods) * PERIOD)
    yield [event for number in range(periods) for event in _period(simulation, number)]


def _live(seed: int, done: threading.Event, sent: float = -math.inf) -> Iterator[list[Event]]:
    """Yield a list of simulated events each time a period ends by the wall clock, until `done` is
    set. The first list holds all the simulated past after the time `sent`."""
    start = max((time.time() // PERIOD - _PAST) * PERIOD, sent)
    start = math.ceil(start / PERIOD) * PERIOD
    simulation, told = Simulation(seed, start), 0
    first = simulation.repairs() if sent > -math.inf else []
    while not done.wait(start + (told + 1) * PERIOD - time.time()):
        ended = max(told + 1, int((time.time() - start) // PERIOD))
        yield first + [event for n in range(told, ended) for event in _period(simulation, n)]
        first, told = [], ended


def _period(simulation: Simulation, number: int) -> list[Event]:
    events, news = simulation.period(number)
    if news:
        log.info("Simulated: %s.", news)
    return events
