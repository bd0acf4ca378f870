"""`graphvigil rejected`."""

import logging
from contextlib import closing
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.reports.printing import json_of
from graphvigil.stream.state import rejects, requests
from graphvigil.stream.state.store import open_store

log = logging.getLogger(__name__)


@click.command()
@options.config
@click.option(
    "--after", type=click.IntRange(0, 2**62), default=0, help="Only those with a higher number."
)
@click.option(
    "--raw", is_flag=True, help="Print only their bytes, to mend them and send them again."
)
@click.option(
    "--retry", is_flag=True, help="Have the service feed them in again, now or when it starts."
)
def command(config: Path, after: int, raw: bool, retry: bool) -> None:
    """List the records that the service has set aside, as JSON lines."""
    if raw and retry:
        raise click.UsageError("give --raw or --retry, not both")
    with closing(open_store(load_settings(config, read_lists=False).state, owner=False)) as store:
        if retry:
            count, last = rejects.count_after(store, after), rejects.last_number(store)
            requests.submit(store, requests.Request("retry rejected", after, last))
            return log.info("%d records will be fed in again, once the service runs.", count)
        while page := rejects.page(store, after):
            for rejected in page:
                line = (
                    rejected.event.replace(b"\n", b" ") + b"\n"
                    if raw
                    else json_of(rejected.entry())
                )
                click.echo(line, nl=False)
            after = page[-1].number
