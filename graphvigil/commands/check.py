"""`graphvigil check`."""

from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.records import graph_batches
from graphvigil.stream.delivery.receivers import receivers_for
from graphvigil.stream.engine.engine import Engine
from graphvigil.terminal import printable


@click.command()
@options.config
def command(config: Path) -> None:
    """Validate a configuration, its templates, models and files. Contacts no broker."""
    settings = load_settings(config)
    engine = Engine(settings)
    engine.start_from(graph_batches(settings.graph.nodes, settings.graph.edges, settings))
    Inputs(settings.history, settings).compare_with_graph(engine.graph.numbers)
    for subscription in settings.subscriptions:
        receivers_for(subscription)
    names = ", ".join(detector.name for detector in settings.detectors)
    click.echo(printable(f"{config} is valid. Detectors: {names}."))
