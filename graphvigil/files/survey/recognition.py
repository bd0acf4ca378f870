"""Works out the part that each of a user's files plays: map, nodes, counts, events and so on."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from graphvigil.files.formats.header import ANY, COUNTS, EDGES, NODES
from graphvigil.files.formats.messages import advice
from graphvigil.files.formats.shapes import BOUNDARIES
from graphvigil.files.formats.sheets import FormatError, has_sheets, sheets_in
from graphvigil.files.formats.text import sheet_of
from graphvigil.files.inputs import Inputs
from graphvigil.files.logs import holds_events, holds_records
from graphvigil.files.survey.findings import Survey
from graphvigil.files.survey.maps import source_of
from graphvigil.files.survey.roles import guessed_roles, unit_of
from graphvigil.files.tables.boundaries import Boundaries, read_boundaries
from graphvigil.files.tables.counts import refuse_a_covariate_read_as_time, strata_columns
from graphvigil.files.tables.events import edge_events, graph_tables, node_events
from graphvigil.files.tables.kinds import any_table, kind_of
from graphvigil.files.tables.line_lists import is_line_list, place_column
from graphvigil.files.tables.reading import LayoutError, read_table
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import is_dated, refuse_a_time_passed_over, time_columns
from graphvigil.files.tables.wide import with_populations
from graphvigil.stream.config import Settings
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.tables import TableSettings

log = logging.getLogger(__name__)


def survey(paths: list[Path], tables: dict[str, Any], boundaries: Path | None = None) -> Survey:
    """Read a user's files, log what each is taken for, and gather the facts that `init` needs. Of
    several node tables, the one with the most columns starts the graph."""
    shaped = (path for path in paths if sheet_of(path)[0].suffix.lower() in BOUNDARIES)
    found, options = Survey(tables, boundaries or next(shaped, None)), TableSettings(**tables)
    found.traffic.amount = options.columns.get("amount", "")
    areas = read_boundaries(found.boundaries, options) if found.boundaries else None
    files = list(_recognised([p for p in paths if p != found.boundaries], options, found, areas))
    if guesses := _guesses(files, found, options, areas.areas.ids if areas else []):
        return survey(paths, tables | guesses, boundaries)
    for error in found.passed_over.values():
        if not (isinstance(error, LayoutError | FormatError) and (files or areas)):
            raise error
        log.warning("Passed over %s.", error)
    node_tables = [table for _, kind, table in files if kind == "nodes" and table is not None]
    widest = max(node_tables, key=lambda table: len(table.columns), default=None)
    graph: dict[str, Table] = {}
    sources: list[Path | Table] = []
    for path, kind, table in files:
        if table is None:
            sources.append(path)
        elif kind == "population":
            found.population = path
            for counts in (t for _, k, t in files if k == "counts" and t is not None):
                refuse_a_covariate_read_as_time(counts, len(strata_columns(table)))
        elif table is widest:
            found.nodes, graph["nodes"] = path, table
        elif kind == "nodes" and len(table.columns) == 1:
            log.warning("Passed over %s: it is only a list of ids.", path)
            continue
        elif kind == "edges" and not (time_columns(table) or found.edges):
            refuse_a_time_passed_over(table, table.others(table["source"], table["target"]))
            found.edges, graph["edges"] = path, table
        else:
            sources.append(table)
            found.counts += [table] * (kind == "counts")
        found.timed += [path] * (len(found.timed) < len(sources))
        log.info("%s: %s.", path, "cases, one a row" if table and is_line_list(table) else kind)
    settings = Settings.model_validate(
        tables
        | {
            "graph": {"nodes": found.nodes, "edges": found.edges, "boundaries": found.boundaries},
            "sources": [{"file": path, **source} for path, source in found.sources.items()],
            "detectors": [{"name": "any", "scan": {"stream": "cases"}}],
        }
    )
    known = set[str]()
    mapped = (
        [node_events(areas.as_nodes()), edge_events(areas.as_edges(), as_map=True)] if areas else []
    )
    for events in (*mapped, *graph_tables(graph.get("nodes"), graph.get("edges"), options)):
        known.update(events.ids)
        for batch in events.batches():
            found.note(batch)
    inputs = Inputs(sources, settings)
    inputs.compare_with_graph(known)
    for one in inputs.each:
        for batch in one.batches(named=False):
            for row, reason in batch.faults().items():
                inputs.reject(one.name, int(batch["offset"][row]), reason)
            found.note(batch)
    return found


def _recognised(
    paths: list[Path], options: TableSettings, found: Survey, areas: Boundaries | None
) -> Iterator[tuple[Path, str, Table | None]]:
    """Yield the path, kind and table of each usable file or sheet. Note the rest in
    `passed_over`."""
    for path in chain.from_iterable(map(_sheets, paths)):
        try:
            if not holds_events(path):
                table = any_table(path, options, lambda: areas)
                yield path, _kind(table), table
            elif holds_records(path):
                found.sources[path] = source = source_of(path, options)
                yield path, f"records, each of which gives one {source['map'][0]['op']}", None
            else:
                yield path, "events", None
        except InputError as error:
            found.passed_over[path] = error


def _guesses(
    files: list[tuple[Path, str, Table | None]],
    found: Survey,
    options: TableSettings,
    ids: list[str],
) -> dict[str, Any]:
    """Guess and log the table-reading options, such as column roles or the time unit, for the first
    file that needs any. The caller then reads all files anew, so that the ids in one can reveal the
    node column of another."""
    tables = [(path, kind, table) for path, kind, table in files if table is not None]
    dated = [table for _, kind, table in tables if kind == "nodes" and table.has("time")]

    @cache
    def mapped() -> set[str]:
        maps = [(k, t) for _, k, t in tables if k in ("nodes", "edges") and t not in dated]
        ends = (table[role] for kind, table in maps for role in (NODES, EDGES)[kind == "edges"])
        return set(ids).union(*(column.coded.names for column in ends))

    read = {path: table for path, _, table in tables if not table.of_graph}
    for path in (*read, *filterfalse(holds_events, found.passed_over)):
        with suppress(InputError):
            table = read.get(path)
            if table is None or table.is_wide:
                table = read_table(path, ANY, options=options)
            if not any(name[0].isalpha() for name in table.header.names) or not len(table):
                continue
            if roles := guessed_roles(table, mapped, is_read=path in read):
                return {"columns": {**options.columns, **roles}}
    if name := next(filter(None, (place_column(t, options, mapped()) for t in dated)), None):
        return {"columns": {**options.columns, "node": name}}
    units = {unit_of(t["time"]) for t in read.values() if "time" in time_columns(t)} - {None}
    if len(units) == 1 and units != {"s"} and not (options.time_unit or options.date_format):
        why = "as the times are step numbers" if units == {"d"} else "from the size of the times"
        log.info("Guessed --time-unit %s, %s. If that is wrong, give your own.", *units, why)
        return {"time_unit": units.pop()}
    return {}


def _kind(table: Table) -> str:
    kind = kind_of(table)
    if kind == "nodes" and _is_census(table):
        return "population"
    if kind == "nodes" and is_dated(table) and not table.header.names_outright("id"):
        remedy = advice([COUNTS[1:]], table.header.names)
        raise LayoutError(table.error(f"it has times and nodes, but no `count`. {remedy}"))
    return kind


def _is_census(table: Table) -> bool:
    """Whether a node table has several populations for a node, by years or by strata."""
    if any(re.fullmatch(r"(?i)pop\D*\d{4}", name) for name in table.header.names):
        table = with_populations(table)
    parted = "year" in time_columns(table) or strata_columns(table)
    several = len(table["id"].coded.names) < len(table)
    return table.has("population") and several and bool(parted)


def _sheets(path: Path) -> list[Path]:
    names = list(sheets_in(path)) if has_sheets(path) else []
    return [path.with_name(f"{path.name}#{name}") for name in names] if len(names) > 1 else [path]
