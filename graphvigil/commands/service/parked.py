"""`graphvigil parked`."""

import logging
from contextlib import closing
from pathlib import Path

import click
import msgspec

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.reports.printing import json_of
from graphvigil.stream.state import outbox, requests
from graphvigil.stream.state.store import open_store

log = logging.getLogger(__name__)


@click.command()
@options.config
@click.option(
    "--retry", "action", flag_value="retry parked", help="Have the service send them again."
)
@click.option("--drop", "action", flag_value="drop parked", help="Give them up.")
def command(config: Path, action: requests.Action | None) -> None:
    """List the alerts that a receiver refused for good, as JSON lines."""
    with closing(open_store(load_settings(config, read_lists=False).state, owner=False)) as store:
        if action:
            count, last = len(outbox.parked(store)), outbox.last_parked(store)
            requests.submit(store, requests.Request(action, 0, last))
            fate = "will be sent again" if action == "retry parked" else "are given up"
            return log.info("%d alerts %s.", count, fate)
        for name, reason, alert in outbox.parked(store):
            entry = {"subscription": name, "reason": reason, "alert": msgspec.Raw(alert)}
            click.echo(json_of(entry), nl=False)
