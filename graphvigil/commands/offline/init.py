"""`graphvigil init`."""

import json
import logging
import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
import numpy as np

from graphvigil.commands import options
from graphvigil.commands.first_rules import first_rules
from graphvigil.files.formats.messages import listed
from graphvigil.files.studies.timeline import SLACK
from graphvigil.files.survey.findings import Survey
from graphvigil.files.survey.periods import period_for
from graphvigil.files.survey.recognition import survey
from graphvigil.files.tables.line_lists import read_counted
from graphvigil.scanstats.surveillance.control import Control
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.scan.analysis.scanner import WARM_UP
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import DAY, WEEK, Periods, format_duration, format_time

log = logging.getLogger(__name__)

_LONGEST = 36500 * DAY
_MONDAY = 4
"""The days from 1970-01-01 to the first Monday."""
_KEPT = 24
"""The `edge_ttl` that is written, in periods."""
_FLOWS = {
    "volume-out": ("edges", "source", "send far more than usual, as the source of a flood does"),
    "volume-in": ("edges", "target", "receive far more than usual, as its victim does"),
    "peers-out": ("peers", "source", "call far more others than usual, as in a sweep"),
    "peers-in": ("peers", "target", "are called by far more others than usual"),
    "new-peers-clusters": ("new-peers", "both", "meet many new peers, as in lateral movement"),
}
"""The scans that are written for timed edges. By name: what each counts, at which end of an edge,
and the words for its comment."""
_SOURCES = """
# `graphvigil run` also needs somewhere to read from:
# sources:
#   - file: events.jsonl
#   - kafka: {bootstrap_servers: "127.0.0.1:9092", topics: [graph-events]}"""
_SUBSCRIPTIONS = """
# To tell someone of the alerts that `graphvigil run` raises:
# subscriptions:
#   - {name: archive, file: alerts.jsonl}"""


@click.command()
@options.files
@options.tables
@click.option("--boundaries", type=options.FILE, help="Shapefile, GeoJSON or GeoPackage.")
@click.option("--output", "-o", type=options.FILE, default="graphvigil.yaml", show_default=True)
def command(
    files: tuple[Path, ...], tables: dict[str, Any], boundaries: Path | None, output: Path
) -> None:
    """Look at tables or event files, and write a commented configuration that runs on them."""
    if output.exists():
        raise InputError(f"{output} exists; move it away, or give --output")
    found = survey(list(dict.fromkeys(files)), tables, boundaries)
    tables = found.tables
    if found.passed_over and not (found.timed or found.nodes):
        raise InputError(
            "without what was passed over there is only a map, and nothing to watch on it"
        )
    if not (found.count_times or found.has_edges):
        raise InputError("these files have no counts and no edges, so there is nothing to watch")
    if not (found.has_edges or found.has_coordinates):
        log.warning("These files have no edges, so each cluster will be a single node.")
    if not (found.count_times or found.edge_times or found.attributes):
        log.warning("This graph has no times and no attributes, so the scans await timed edges.")
    lines = [f"{key}: {_quoted(value)}" for key, value in tables.items()]
    lines += _horizon(found)
    lines += [*_graph(found, output.parent), "detectors:", *_detectors(found, output.parent)]
    lines += _service(found, output.parent)
    if found.attributes and not (found.has_edges and _wants_outliers(found)):
        log.info("No detector uses the nodes' %s.", listed(sorted(found.attributes), 20))
    for table in found.counts:
        if unread := read_counted(table).unread:
            log.info("%s: no detector uses %s.", table.name, listed(unread, 20))
    try:
        output.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None
    if arguments := _one_scan(found, tables):
        log.info(
            "Wrote %s. Its scan warms up for %d periods, and these counts have fewer. "
            "To scan them once:",
            *(output, WARM_UP),
        )
    else:
        log.info("Wrote %s. To try it:", output)
        idle = ["run", str(output), "--exit-when-idle"]
        arguments = ["replay", *map(str, (output, *found.timed))] if found.timed else idle
    click.echo(shlex.join(["graphvigil", *arguments]))


def _one_scan(found: Survey, tables: dict[str, Any]) -> list[str]:
    """Return the arguments of a `scan` command to suggest, if the counts have too few periods for a
    replay to learn from. Otherwise return none."""
    mapped = found.edges or found.boundaries or (found.has_coordinates and not found.has_edges)
    if not (mapped and found.counts and len(found.counts) == len(found.timed)):
        return []
    table, longest = found.counts[0], max(map(_periods_in, found.count_times.values()), default=0)
    if longest > (1 if table.has("baseline") else WARM_UP) or not len(table):
        return []
    if (counts := read_counted(table)).role not in ("count", "value"):
        return []
    last = int(np.nan_to_num(counts.times.seconds).argmax())
    dated = counts.times.columns and not counts.is_line_list  # Its cases are taken together.
    given = {
        "edges": found.edges,
        "boundaries": found.boundaries,
        "population": found.population,
        "counts": table.name,
        "nodes": found.nodes,
        "stream": counts.streams and counts.streams.at(last),
        "time": dated and _spelled(counts.times.seconds[last]),
        "statistic": counts.role == "value" and "elevated-mean",
    }
    chosen = [f"--{option}={value}" for option, value in given.items() if value]
    return ["scan", *chosen, *options.as_typed(tables)]


def _service(found: Survey, folder: Path) -> Iterator[str]:
    yield "\nsources:" if found.sources else _SOURCES
    for path, source in found.sources.items():
        yield f"  - file: {_quoted(_seen_from(folder, path))}"
        if "each" in source:
            yield f"    each: {_quoted(source['each'])}"
        yield "    # How a record becomes an event. `replay` applies it to older logs too."
        yield "    map:"
        for rule in source["map"]:
            for i, (key, value) in enumerate(rule.items()):
                yield f"      {' ' if i else '-'} {key}: {_quoted(value)}"
    yield _SUBSCRIPTIONS


def _is_rare(times: set[float]) -> bool:
    """Whether cases at these times are sparse: they span over a year, and leave as many days empty
    as a rate under one case a day would."""
    days = {time // DAY for time in times}
    span = max(days, default=0) - min(days, default=0)
    return span > 365 and len(days) < (1 - 1 / math.e) * span


def _periods_in(times: set[float]) -> float:
    return (max(times, default=0) - min(times, default=0)) // period_for(times) + 1


def _spelled(time: float) -> str:
    return format_time(time).removesuffix("T00:00:00Z") if time > 1e6 else f"{time:.15g}"


def _quoted(value: object) -> str:
    """Write a value as YAML, by way of JSON. Refuse one with `${`, which the configuration would
    expand however it was escaped."""
    if "${" in (text := json.dumps(value, ensure_ascii=False)):
        raise InputError(f"a configuration cannot hold {text}; rename it")
    return text


def _seen_from(folder: Path, path: Path) -> str:
    relative = os.path.relpath(path.resolve(), folder.resolve())
    return str(path) if path.is_absolute() and relative.startswith("..") else relative


def _horizon(found: Survey) -> Iterator[str]:
    """Yield the YAML lines that raise `horizon`, the limit on late events, if cases are reported
    too late for a scan to take them in under the default."""
    longest = max((float(delays.max()) for delays in found.report_delays), default=0.0)
    period = min(map(period_for, found.count_times.values()), default=DAY)
    if longest > max(Settings.model_fields["horizon"].default, (Control.revised - 2) * period):
        yield "# Some cases are reported nearly this late. Later ones are kept, but not scanned."
        yield f"horizon: {math.ceil(1.25 * longest / DAY)}d"


def _graph(found: Survey, folder: Path) -> Iterator[str]:
    yield "graph:"
    for key, path in (
        ("boundaries", found.boundaries),
        ("nodes", found.nodes),
        ("edges", found.edges),
    ):
        if path:
            yield f"  {key}: {_quoted(_seen_from(folder, path))}"
    if found.nodes and found.has_coordinates and not found.has_edges:
        yield "  # There are no edges, so the nodes that lie nearest to each other are adjacent."
        yield "  near_neighbours: true"
    if found.edges_recur:
        yield "  # An edge is forgotten this long after it was last seen."
        yield f"  edge_ttl: {format_duration(_KEPT * period_for(found.edge_times))}"


def _wants_outliers(found: Survey) -> bool:
    """Whether `init` should enable the outlier detector on triangles. That needs nodes with
    attributes of their own, since degree and traffic in their place tell little. A graph without
    times has nothing else to look for."""
    usable = bool(found.attributes) and not found.count_times
    return usable and (found.has_triangles or not found.edge_times)


def _detectors(found: Survey, folder: Path) -> Iterator[str]:
    for stream, times in sorted(found.count_times.items()):
        yield "  # Connected nodes that count more than their own past leads one to expect."
        yield from _scan(f"{stream}-clusters", [f"stream: {_quoted(stream)}"], times, 1)
        yield from _weekday(times, found.tables)
        if found.population:
            yield "      # Rates are of these people, and adjusted for any `strata`."
            yield f"      population: {_quoted(_seen_from(folder, found.population))}"
        if found.report_delays:
            days = math.ceil(np.median(np.concatenate(found.report_delays)) / DAY)
            yield "      # Half of the cases are reported within this. The rest count as they come."
            yield f"      grace: {days}d"
    for name, (count, at, purpose) in _FLOWS.items() if not found.count_times else ():
        if found.edge_times or not found.attributes:
            yield f"  # Nodes that {purpose}."
            yield from _scan(name, [f"count: {count}", f"at: {at}"], found.edge_times, len(_FLOWS))
    for rule in first_rules(found):
        yield f"  # {rule.purpose} It would rarely have fired on these files."
        yield f"  - name: {rule.name}"
        yield "    subgraph:"
        yield from (f"      {key}: {_quoted(value)}" for key, value in rule.options.items())
    if found.has_edges and found.attributes:
        every = format_duration(period_for(found.edge_times))
        yield "  # Triangles around which the edges contradict the nodes' attributes."
        for line in (
            "- name: odd-triangles",
            f"  subgraph: {{template: triangle, every: {every}}}",
        ):
            yield f"  {line}" if _wants_outliers(found) else f"  # {line}"


def _weekday(times: set[float], tables: dict[str, Any]) -> Iterator[str]:
    """Yield the YAML lines that start a scan's weeks on the weekday on which all its counts are
    dated. There are none if that is Monday, or if `weeks` says when they start."""
    if period_for(times) % WEEK or "weeks" in tables:
        return
    zone = ZoneInfo(tables["timezone"]) if "timezone" in tables else None
    days = Periods(DAY, zone=zone).holding(np.array(sorted(times)))
    if not np.ptp(days % 7) and days[0] % 7 != _MONDAY:
        yield "      # The counts are all dated on this day of the week, so periods start on it."
        yield f"      origin: {format_time(float(days[0]) * DAY).removesuffix('T00:00:00Z')}"


def _scan(name: str, counted: list[str], times: set[float], among: int) -> Iterator[str]:
    """Yield the YAML lines that configure one scan detector. The `among` scans of one input share a
    budget of one false alarm in 100 periods."""
    period = period_for(times)
    rare = period == DAY and counted[0].startswith("stream") and _is_rare(times)
    yield f"  - name: {_quoted(name)}"
    yield "    scan:"
    yield from (f"      {line}" for line in counted)
    if rare:
        yield "      # Cases are under one a day, so it takes weeks to gather a telling number."
    yield f"      period: {format_duration(period := WEEK if rare else period)}"
    clocks = np.array(sorted(times)) % DAY
    daily = period >= DAY and not rare and not ((clocks > SLACK) & (clocks < DAY - SLACK)).any()
    if daily and len(times) and np.ptp(clocks) > DAY / 2:
        yield "      # The times lie on both sides of midnight in UTC, so periods start at noon."
        yield "      origin: 1970-01-01T12:00"
    yield "      # The time between false alarms. `graphvigil backtest` helps to choose it."
    yield f"      recurrence: {format_duration(min(100 * among * period, _LONGEST))}"
