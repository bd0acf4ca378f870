"""`graphvigil match`."""

import logging
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from graphvigil.api.match import MatchSettings, history_of, listed
from graphvigil.commands import options
from graphvigil.files.config import completed, load_settings
from graphvigil.reports.printing import json_of, print_csv, print_table
from graphvigil.stream.config import Settings
from graphvigil.stream.events.batch import EDGE, Batch
from graphvigil.stream.events.times import format_time
from graphvigil.stream.settings.lists import ListsSettings
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.stream.state.past import ArchiveReader
from graphvigil.stream.state.store import open_store
from graphvigil.terminal import progress_bar

log = logging.getLogger(__name__)

_TOP = 20
_ABSENT: dict[str, Any] = {"nargs": 2, "metavar": "TEMPLATE DURATION"}


@click.command()
@click.option("--edges", type=options.FILE, help="Table: source, target, time, type, ...")
@click.option("--config", type=options.FILE, help="Search this service's archive instead.")
@click.option("--nodes", type=options.FILE, help="Table: id, label, then attributes.")
@click.option("--template", required=True, help="Such as '(a)-[:PAYS*3..5]->(a)' or triangle.")
@click.option("--within", metavar="DURATION", help="The most time that a match may span.")
@click.option("--in-order", is_flag=True, help="Times do not fall along the edges as written.")
@click.option(
    "--group-by", metavar="ROLE", multiple=True, help="A role or a field, such as p.port."
)
@click.option("--having", metavar="CONDITION", help="List the groups that meet this.")
@click.option("--not-followed-by", **_ABSENT, help="Nothing like this comes so soon after it.")
@click.option("--not-preceded-by", **_ABSENT, help="Nothing like this came so shortly before it.")
@click.option(
    "--ignore", metavar="ID", multiple=True, help="A node to leave out; or label=NAME, cidr=NET."
)
@click.option(
    "--top", type=click.IntRange(1), help=f"How many matches to print.  [default: {_TOP}]"
)
@click.option("--all", "everything", is_flag=True, help="Print every match.")
@click.option("--max-work", type=int, help="The steps that the search from one edge may take.")
@click.option("--max-matches", type=int, help="Without --within, refuse more matches than this.")
@options.dask
@options.lists
@options.tables
@options.report
@options.output_format
def command(
    nodes: Path | None,
    edges: Path | None,
    config: Path | None,
    group_by: tuple[str, ...],
    ignore: tuple[str, ...],
    top: int | None,
    everything: bool,
    dask: str | None,
    lists: ListsSettings,
    tables: dict[str, Any],
    report: Path | None,
    form: str,
    **given: Any,
) -> None:
    """List the matches of a rule in a history of edges or an archive, the earliest first."""
    if bool(edges) == bool(config):
        raise click.UsageError("give one of --edges and --config")
    if config and (nodes or tables):
        raise click.UsageError("--config reads no table, so it takes no --nodes or table options")
    if top and everything:
        raise click.UsageError("give --top or --all, not both")
    given |= {"group_by": ",".join(group_by) or None, "ignore": list(map(_ignored, ignore))}
    for key in ("not_followed_by", "not_preceded_by"):
        given[key] = given[key] and dict(zip(("template", "within"), given[key], strict=True))
    service = load_settings(config) if config else None
    reading = service or TableSettings(**tables)
    if service:
        lists = lists.model_copy(update={"lists": service.lists | lists.lists})
    settings = completed(options.checked_options(MatchSettings, given), reading.timezone, lists)
    result: dict[str, Any] = {"match_count": 0, "matches": []}
    history = (
        _archived(service, settings) if service else history_of(nodes, edges, reading, settings)
    )
    times: list[float] = []
    if history:
        history = _noting_times(history, times)
        with progress_bar("Matching", "events") as progress:
            top, cluster = None if everything else top or _TOP, options.cluster_at(dask)
            result = listed(history, settings, top, progress, cluster)
    if report:
        from graphvigil.reports.html import write_match  # which loads every kind of detector

        write_match(report, options.as_asked(), settings.template.text, times, result)
    if form == "json":
        click.echo(json_of(result), nl=False)
    elif form == "csv":
        _print_csv(result["matches"])
    else:
        _print_table(result, grouped=settings.having is not None)


def _noting_times(history: Iterator[Batch], times: list[float]) -> Iterator[Batch]:
    """Pass batches on, and add the first and the last time of each one's edges to `times`."""
    for batch in history:
        own = batch["time"][(batch["op"] == EDGE) & np.isfinite(batch["time"])]
        times += [own.min(), own.max()] if len(own) else []
        yield batch


def _archived(service: Settings, settings: MatchSettings) -> Iterator[Batch] | None:
    """Return the events in the archive of a configuration's state, or None if it holds no edge."""
    store = open_store(service.state, owner=False)
    click.get_current_context().call_on_close(store.close)
    read = {feature.attribute for feature in settings.rule(settings.ignore).node_features}
    past = ArchiveReader(store, read)
    if past.lost_until > -math.inf:
        dated = past.lost_until > -sys.float_info.max
        lost = f"dated up to {format_time(past.lost_until)}" if dated else "without a time"
        log.warning("Some events %s are not in the archive, nor are their matches.", lost)
    if not past.has_edges:
        log.warning("The archive in %s holds no edge.", store.name)
        return None
    return past.batches()


def _ignored(text: str) -> str | dict[str, str]:
    kind, _, value = text.partition("=")
    return {kind: value} if kind in ("id", "label", "cidr") and value else text


def _print_csv(matches: list[dict[str, Any]]) -> None:
    """Print matches as CSV: a row for each edge of each match, or with `--having` for each
    group."""
    first = matches[0] if matches else {}
    roles, terms = list(first.get("roles", ())), list(first.get("aggregates", ()))
    if terms:
        rows = (
            [
                *group["roles"].values(),
                group["time"],
                group["match_count"],
                *group["aggregates"].values(),
            ]
            for group in matches
        )
        print_csv([*roles, "time", "match_count", *terms], rows)
        return
    fields = ["source", "target", "type", "time"]
    attrs = list(dict.fromkeys(a for m in matches for edge in m["edges"] for a in edge["attrs"]))

    def edges() -> Iterator[list[Any]]:
        for number, match in enumerate(matches, 1):
            for edge in match["edges"]:
                own = [*map(edge.get, fields), *map(edge["attrs"].get, attrs)]
                yield [number, *own, *match["roles"].values()]

    print_csv(["match", *fields, *attrs, *(f"role_{role}" for role in roles)], edges())


def _print_table(result: dict[str, Any], *, grouped: bool) -> None:
    count, matches = result["match_count"], result["matches"]
    noun = ("group" if count == 1 else "groups") if grouped else "match" + "es" * (count != 1)
    shown = f" These are the first {len(matches)}." * (len(matches) < count)
    click.echo(f"{count:,} {noun}.{shown}")
    if matches:
        click.echo()
        print_table(
            ["", "time", "group" if grouped else "match"],
            [[str(n), each["time"] or "", each["summary"]] for n, each in enumerate(matches, 1)],
        )
