"""`graphvigil run`."""

from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.commands.detecting import scores_writer, serve, service_for
from graphvigil.files.config import load_settings
from stream.errors import InputError


@click.command()
@options.config
@options.exit_when_idle
@options.scores
def command(config: Path, exit_when_idle: bool, scores: Path | None) -> None:
    """Run the service: read the sources, watch the graph, and print and deliver alerts."""
    if scores and not exit_when_idle:
        raise click.UsageError("--scores needs --exit-when-idle")
    settings = load_settings(config)
    if not (settings.sources or exit_when_idle):
        raise InputError(f"{config}: there is nothing to follow without `sources`")
    service = service_for(settings)
    write_scores = scores_writer(scores, service.core, config)
    serve(service, exit_when_idle=exit_when_idle)
    if not service.stopping:
        write_scores()
