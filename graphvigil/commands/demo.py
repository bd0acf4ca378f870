"""`graphvigil demo`."""

import logging
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

import click

from graphvigil.commands import options
from graphvigil.commands.detecting import serve, service_for
from graphvigil.simulation import CALM, CYCLE, DETECTORS, PERIOD, Simulation
from stream.events import encode
from stream.settings.service import Settings
from stream.warmup import warm_up

log = logging.getLogger(__name__)

_LIVE_PERIODS = 1800


@click.command()
@options.exit_when_idle
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option(
    "--http", default="127.0.0.1:0", help="Where to serve metrics.  [default: a free port]"
)
def command(exit_when_idle: bool, seed: int, http: str) -> None:
    """Run the whole service on a simulated network with planted incidents, with no broker.

    The simulation runs live for an hour. With --exit-when-idle, a short one is read at once.
    """
    log.info(
        "This is a SIMULATED network. The detectors are real, and are not told what is planted."
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        (Path(folder) / "events.jsonl").open("wb") as file,
    ):
        given = {"state": folder, "http": http, "sources": [{"file": file.name}]}
        settings = options.checked_options(Settings, {**given, "detectors": DETECTORS})
        warm_up(True, settings.scans, lambda: None)
        past = CALM + 2 * CYCLE * exit_when_idle
        simulation = Simulation(seed, (time.time() // PERIOD - past) * PERIOD)
        for number in range(past):
            _write(simulation, number, file)
        done = threading.Event()
        feeder = threading.Thread(target=_feed, args=(simulation, file, done))
        if not exit_when_idle:
            log.info("Press Ctrl-C to stop.")
            feeder.start()
        try:
            serve(service_for(settings), exit_when_idle=exit_when_idle)
        finally:
            done.set()
            if feeder.is_alive():
                feeder.join()


def _write(simulation: Simulation, number: int, file: IO[bytes]) -> None:
    events, news = simulation.period(number)
    if news:
        log.info("Simulated: %s.", news)
    file.writelines(encode(event) + b"\n" for event in events)
    file.flush()


def _feed(simulation: Simulation, file: IO[bytes], done: threading.Event) -> None:
    for number in range(CALM, CALM + _LIVE_PERIODS):
        if done.wait(PERIOD - time.time() % PERIOD):
            return
        _write(simulation, number, file)
    log.info("The simulation has ended.")
