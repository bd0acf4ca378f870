"""`graphvigil load`."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import click
import msgspec

from graphvigil.commands import options
from graphvigil.commands.detecting import detector_bar, fail_if, warn_of_open_waits
from graphvigil.commands.service.serving import serve
from graphvigil.files.config import load_settings
from graphvigil.files.exports import changes
from graphvigil.files.inputs import Inputs
from graphvigil.files.starting import starting_batches
from graphvigil.reports.incidents import print_alerts
from graphvigil.reports.printing import print_alert
from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.detector import ScanDetector
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.batch import ABSENT
from graphvigil.stream.events.times import format_local
from graphvigil.stream.service.lifecycle import Service
from graphvigil.stream.sources import loaded
from graphvigil.stream.state import outbox, rejects
from graphvigil.stream.state.commit import stored_positions
from graphvigil.stream.state.memory import open_memory
from graphvigil.stream.state.requests import PendingLoad
from graphvigil.stream.state.store import FORMAT, InUseError, NoStateError, Store, open_store

log = logging.getLogger(__name__)

_NAP, _PAGE = 0.5, 1000
_Show = Callable[[Alert], None]


@click.command()
@options.config
@options.files
@options.totals
@options.tables
@options.alert_format
def command(
    config: Path, files: tuple[Path, ...], totals: bool, tables: dict[str, Any], form: str
) -> None:
    """Apply what is new or revised in tables to the state, and deliver and print the new alerts.

    If a service is running on the state, that one applies them.
    """
    settings = load_settings(config, tables)
    inputs = Inputs(files, settings, totals=totals)
    inputs.compare_with_graph()
    alerts = dict[str, Alert]()

    def show(alert: Alert) -> None:
        if alerts.setdefault(alert.id, alert) is alert and form == "json":
            print_alert(alert)

    try:
        with closing(_open(settings)) as store:
            applied, rejected = _load(store, inputs, settings, show)
    finally:
        if form != "json":
            names = _names(settings) if alerts else {}
            print_alerts(alerts.values(), form, settings.timezone, names)
    if not alerts:
        log.info("There is no new alert.")
    if rejected:
        log.warning("Set aside %d events, which `graphvigil rejected` lists.", rejected)
    if rejected + inputs.set_aside > (applied + inputs.set_aside) / 2:
        fail_if("Most of the new rows could not be used.")


def _open(settings: Settings) -> Store:
    """Open the service's database without taking ownership, so that a service may be running on it.
    Create it if it is absent."""
    try:
        store = open_store(settings.state, owner=False)
    except NoStateError:
        open_store(settings.state, owner=True).close()
        return open_store(settings.state, owner=False)
    if store.format != FORMAT:
        store.close()
        raise InputError(f"{store.name} is of an earlier version; `graphvigil run` upgrades it")
    return store


def _load(store: Store, inputs: Inputs, settings: Settings, show: _Show) -> tuple[int, int]:
    """Hand the inputs' new and revised rows to the service, wait until they are applied, and `show`
    the new alerts. Return the numbers of events sent and rejected."""
    pending, load = PendingLoad(store), None
    alert, rejected = outbox.last_number(store), rejects.last_number(store)
    while not (load and _last_load(store) == load.name):  # Another load may have come first.
        if pending.waits():
            log.info("Finishing an earlier load first.")
            _have_applied(pending, settings, show)
        with store.snapshot():
            after, remembered = _last_load(store), open_memory(store).recall(loaded.EXPORTS)
        if settings.history and not after:
            log.warning("Rows without ids count twice if `history` has them too.")
        load = changes(inputs, remembered, after, settings, time.time())
        pending.offer(msgspec.msgpack.encode(load))
        _have_applied(pending, settings, show)
    while page := outbox.following(store, alert, _PAGE):
        for _, data in page:
            show(msgspec.json.decode(data, type=Alert))
        alert = page[-1][0]
    return len(load.events), len(rejects.reasons(store, loaded.KEY, rejected))


def _last_load(store: Store) -> str:
    last = stored_positions(store).get(loaded.KEY)
    return last.position.identity if last else ""


def _have_applied(pending: PendingLoad, settings: Settings, show: _Show) -> None:
    """Block until the queued events of `graphvigil load` are applied: by the running service, or
    else by one that is run here until it is idle."""
    while pending.waits():
        if _is_served(settings):
            time.sleep(_NAP)
            continue
        service = Service(settings.model_copy(update={"http": None}), show, detector_bar)
        serve(service, exit_when_idle=True)
        if service.stopping:
            log.warning("The load is unfinished. The next `load` or `run` goes on with it.")
            sys.exit(1)
        _say_how_far(service.engine)
        warn_of_open_waits(service.engine)


def _is_served(settings: Settings) -> bool:
    try:
        with closing(open_store(settings.state, owner=True)) as store:
            return not store.lead()
    except InUseError:
        return True


def _names(settings: Settings) -> dict[str, str]:
    """Return the names that the starting graph gives its nodes, by id."""
    named = (batch[batch["name"] != ABSENT] for batch in starting_batches(settings))
    return {n: name for b in named for n, name in zip(*map(b.spelt, ("node", "name")), strict=True)}


def _say_how_far(engine: Engine) -> None:
    for scan in engine.detectors.of(ScanDetector):
        if scan.counts.open is not None:
            until = format_local(scan.periods.start(scan.counts.open), engine.settings.timezone)
            log.info("%s has scanned the periods before %s.", scan.name, until)
        if scan.status()["state"] == "warming-up":
            log.warning("%s is still warming up.", scan.name)
