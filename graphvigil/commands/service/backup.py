"""`graphvigil backup`."""

import logging
from contextlib import closing
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.stream.state import subscriptions
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)


@click.command()
@options.config
@click.argument("folder", type=options.FILE)
def command(config: Path, folder: Path) -> None:
    """Copy the state, as of its last commit, into a new FOLDER. The service may be running."""
    with closing(Store(load_settings(config).state, owner=False)) as store:
        store.back_up(folder)
        if added := subscriptions.read(store.folder):
            subscriptions.write(folder, added)
    log.info("To restore it, stop the service and put %s in place of the state folder.", folder)
