"""`graphvigil run`."""

import signal
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.commands.detecting import fail_if, scores_writer, warn_of_open_waits
from graphvigil.commands.service.serving import serve, service_for
from graphvigil.files.config import load_settings
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.connections import Compute


@click.command()
@options.config
@options.exit_when_idle
@options.scores
@options.dask
@click.option("--accept-gaps", is_flag=True, help="Go on although unread Kafka records are gone.")
def command(
    config: Path, exit_when_idle: bool, scores: Path | None, dask: str | None, accept_gaps: bool
) -> None:
    """Run the service: read the sources, watch the graph, and print and deliver alerts.

    SIGHUP reloads the configuration.
    """
    if scores and not exit_when_idle:
        raise click.UsageError("--scores needs --exit-when-idle")

    def read() -> Settings:
        settings = load_settings(config, read_lists=False)
        if not (settings.sources or settings.http or exit_when_idle):
            raise InputError(f"{config}: there is nothing to follow without `sources` or `http`")
        return settings.model_copy(update={"compute": Compute(dask=dask)}) if dask else settings

    early = list[object]()  # SIGHUPs that come before there is a service
    signal.signal(signal.SIGHUP, lambda *_: early.append(None))
    settings = read()
    service, write_scores = service_for(settings), scores_writer(scores, settings, config)
    signal.signal(signal.SIGHUP, lambda *_: service.reload(read))
    if early:
        service.reload(read)
    serve(service, exit_when_idle=exit_when_idle, accept_gaps=accept_gaps)
    if not service.stopping:
        warn_of_open_waits(service.engine)
        write_scores(service.engine)
        fail_if(service.usage.failure(service.engine.settings.streams))
