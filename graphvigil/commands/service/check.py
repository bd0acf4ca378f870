"""`graphvigil check`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from graphvigil.api.match import check_names
from graphvigil.commands import options
from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.files.starting import starting_batches
from graphvigil.stream.delivery.receivers import receivers_for
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.detectors.matching.names import Names
from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.events.batch import Batch
from graphvigil.terminal import printable


@click.command()
@options.config
def command(config: Path) -> None:
    """Validate a configuration, its templates, models and files. Contacts no broker."""
    settings = load_settings(config)
    if settings.tls:
        settings.tls.load()
    rules = [d.options.rule(d.ignore) for d in settings.detectors if d.key == "subgraph"]
    names = list(map(Names, rules))
    starting = starting_batches(settings)
    (engine := Engine(settings)).start_from(_noted(starting, names))
    (history := Inputs(settings.history, settings)).compare_with_graph(engine.graph.numbers)
    for file in history.each:
        for _ in _noted(file.batches(named=False), names):
            if all(each.complete for each in names):
                break
    for rule, seen in zip(rules, names, strict=True):
        check_names(rule, seen, whole=False)
    for subscription in settings.subscriptions:
        receivers_for(subscription)
    detectors = ", ".join(detector.name for detector in settings.detectors)
    click.echo(printable(f"{config} is valid. Detectors: {detectors}."))


def _noted(batches: Iterable[Batch], names: list[Names]) -> Iterator[Batch]:
    for batch in batches:
        intake = IndexedBatch(batch)
        for each in names:
            each.note(intake)
        yield batch
