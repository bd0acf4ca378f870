"""`graphvigil backup`."""

import logging
from contextlib import closing
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.stream.state.store import open_store
from graphvigil.stream.state.store.backup import back_up

log = logging.getLogger(__name__)


@click.command()
@options.config
@click.argument("folder", type=options.FILE)
def command(config: Path, folder: Path) -> None:
    """Copy the state, as of its last commit, into a new FOLDER. The service may be running."""
    with closing(open_store(load_settings(config, read_lists=False).state, owner=False)) as store:
        back_up(store, folder)
    log.info("`graphvigil restore CONFIG %s` puts it into an empty state.", folder)
