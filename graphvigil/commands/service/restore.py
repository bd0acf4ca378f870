"""`graphvigil restore`."""

import logging
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.state.migrations import migrate
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.store import FORMAT, InUseError, NoStateError, open_store
from graphvigil.stream.state.store.backup import back_up, copy_rows

log = logging.getLogger(__name__)


@click.command()
@options.config
@click.argument("folder", type=options.FILE)
def command(config: Path, folder: Path) -> None:
    """Put the backup in FOLDER into the configuration's state, which must be empty.

    The state may be a folder or in PostgreSQL, whichever the backup was made from.
    """
    state = load_settings(config).state
    with ExitStack() as stack:
        try:
            backup = stack.enter_context(closing(open_store(folder, owner=False)))
        except NoStateError:
            raise InputError(f"{folder} holds no backup; `graphvigil backup` makes one") from None
        target = stack.enter_context(closing(open_store(state, owner=True)))
        if not target.lead():
            raise InUseError(f"another graphvigil is using {target.name}; stop it first")
        if backup.format < FORMAT:  # a copy is migrated, so the backup stays as it is
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            back_up(backup, copy)
            backup = stack.enter_context(closing(open_store(copy, owner=True)))
            migrate(backup, partial(recover, backup, None))
        copy_rows(backup, target)
    log.info("The state in %s is restored.", target.name)
