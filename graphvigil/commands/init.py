"""`graphvigil init`."""

import json
import logging
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from graphvigil.commands import options
from graphvigil.survey import Survey, period_for, survey
from stream.errors import InputError
from stream.times import format_duration

log = logging.getLogger(__name__)

_SERVICE = """
# `graphvigil run` also needs somewhere to read from, and someone to tell:
# sources:
#   - file: events.jsonl
#   - kafka: {bootstrap_servers: "127.0.0.1:9092", topics: [graph-events]}
# subscriptions:
#   - {name: archive, file: alerts.jsonl}"""


@click.command()
@options.files
@options.columns
@click.option("--output", "-o", type=options.FILE, default="graphvigil.yaml", show_default=True)
def command(files: tuple[Path, ...], columns: dict[str, str], output: Path) -> None:
    """Look at tables or event files, and write a commented configuration that runs on them."""
    if output.exists():
        raise InputError(f"{output} exists; move it away, or give --output")
    found = survey(list(dict.fromkeys(files)), columns)
    if not (found.count_times or found.has_edges):
        raise InputError("these files have no counts and no edges, so there is nothing to watch")
    replay = (
        ["replay", output, *found.timed] if found.timed else ["run", output, "--exit-when-idle"]
    )
    lines = [f"columns: {_quoted(columns)}"] * bool(columns)
    lines += [*_graph(found, output.parent), "detectors:", *_detectors(found), _SERVICE]
    try:
        output.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None
    log.info("Wrote %s. To try it:", output)
    click.echo(shlex.join(["graphvigil", *map(str, replay)]))


def _quoted(value: object) -> str:
    """JSON is YAML too. An escape cannot hide `${`, which the configuration would expand."""
    if "${" in (text := json.dumps(value, ensure_ascii=False)):
        raise InputError(f"a configuration cannot hold {text}; rename it")
    return text


def _graph(found: Survey, folder: Path) -> Iterator[str]:
    yield "graph:"
    for key, path in (("nodes", found.nodes), ("edges", found.edges)):
        if path:
            yield f"  {key}: {_quoted(os.path.relpath(path.resolve(), folder.resolve()))}"
    if found.edge_times:
        yield "  # An edge is forgotten this long after it was last seen."
        yield f"  edge_ttl: {format_duration(24 * period_for(found.edge_times))}"
    if not (found.count_times or found.attributes):
        yield "  # The nodes have no attributes, so their degree and traffic stand in."
        yield f"  derived: {{every: {format_duration(period_for(found.edge_times))}}}"


def _detectors(found: Survey) -> Iterator[str]:
    for stream, times in sorted(found.count_times.items()):
        yield "  # Connected nodes that count more than their own past leads one to expect."
        yield from _scan(stream, f"stream: {_quoted(stream)}", period_for(times))
    if found.edge_times and not found.count_times:
        yield "  # Connected nodes that meet more new peers than usual, as in lateral movement."
        yield from _scan("new-peers", "count: new-peers", period_for(found.edge_times))
    if found.has_edges:
        wanted = not found.count_times
        every = format_duration(period_for(found.edge_times))
        yield "  # Triangles around which the edges contradict the nodes' attributes."
        for line in (
            "- name: odd-triangles",
            f"  subgraph: {{template: triangle, every: {every}}}",
        ):
            yield f"  {line}" if wanted else f"  # {line}"


def _scan(name: str, counted: str, period: float) -> Iterator[str]:
    yield f"  - name: {_quoted(f'{name}-clusters')}"
    yield "    scan:"
    yield f"      {counted}"
    yield f"      period: {format_duration(period)}"
    yield "      # The time between false alarms. `graphvigil backtest` helps to choose it."
    yield f"      recurrence: {format_duration(100 * period)}"
