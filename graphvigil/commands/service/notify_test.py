"""`graphvigil notify-test`."""

import sys
import time
from contextlib import closing
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.stream.alerts import SERVICE, episode_of
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.receivers import numbered, receivers_for
from graphvigil.stream.delivery.receivers.base import EndedError, RefusedError, UndeliveredError
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import Subscription
from graphvigil.stream.state import subscriptions
from graphvigil.stream.state.store import NoStateError, open_store
from graphvigil.terminal import printable


@click.command()
@options.config
@click.argument("names", nargs=-1)
def command(config: Path, names: tuple[str, ...]) -> None:
    """Send a test incident, firing and then resolved, to the subscriptions in NAMES, or to all.

    It passes every filter, is tried once, and touches no state.
    """
    settings = load_settings(config, read_lists=False)
    known = {s.name: s for s in (*_added(settings), *settings.subscriptions)}
    if not known or set(names) - known.keys():
        raise InputError(f"{config}: its subscriptions are {', '.join(known) or 'none'}")
    health, now, failed = Incidents(SERVICE, "health"), time.time(), False
    alerts = health.report(now, test="This is a test of the subscription.") + health.report(now)
    for alert in alerts:
        alert.episode, alert.severity = episode_of(alert.incident), "warning"
    targets = [numbered(name, receivers_for(known[name])) for name in names or known]
    for name, receiver in (target for some in targets for target in some.items()):
        outcome = "delivered"
        with closing(receiver):
            try:
                for alert in alerts:
                    receiver.deliver(alert)
            except (UndeliveredError, RefusedError, EndedError) as error:
                outcome, failed = f"failed: {error}", True
        click.echo(printable(f"{name}: {outcome}"))
    sys.exit(failed)


def _added(settings: Settings) -> list[Subscription]:
    """Return the stored subscriptions that were created through the HTTP API, or none if the
    service has no state yet."""
    try:
        with closing(open_store(settings.state, owner=False)) as store:
            return subscriptions.read(store)
    except NoStateError:
        return []
