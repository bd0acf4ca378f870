"""`graphvigil match`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from graphvigil.api.match import MatchSettings, history_of, listed
from graphvigil.commands import options
from graphvigil.reports.html import write_match
from graphvigil.reports.printing import json_of, print_csv, print_table
from graphvigil.stream.settings.tables import TableSettings
from graphvigil.terminal import progress_bar

_TOP = 20


@click.command()
@click.option(
    "--edges", type=options.FILE, required=True, help="Table: source, target, time, type, ..."
)
@click.option("--nodes", type=options.FILE, help="Table: id, label, then attributes.")
@click.option("--template", required=True, help="Such as '(a)-[:PAYS*3..5]->(a)' or triangle.")
@click.option("--within", metavar="DURATION", help="The most time that a match may span.")
@click.option("--in-order", is_flag=True, help="Times do not fall along the edges as written.")
@click.option("--group-by", metavar="ROLE", multiple=True, help="A role that names a group.")
@click.option("--having", metavar="CONDITION", help="List the groups that meet this.")
@click.option(
    "--ignore", metavar="ID", multiple=True, help="A node to leave out; or label=NAME, cidr=NET."
)
@click.option(
    "--top", type=click.IntRange(1), help=f"How many matches to print.  [default: {_TOP}]"
)
@click.option("--all", "everything", is_flag=True, help="Print every match.")
@click.option("--max-work", type=int, help="The steps that the search from one edge may take.")
@click.option("--max-matches", type=int, help="Without --within, refuse more matches than this.")
@options.tables
@options.report
@options.output_format
def command(
    nodes: Path | None,
    edges: Path,
    group_by: tuple[str, ...],
    ignore: tuple[str, ...],
    top: int | None,
    everything: bool,
    tables: dict[str, Any],
    report: Path | None,
    form: str,
    **given: Any,
) -> None:
    """List the matches of a rule in a history of edges, the earliest first."""
    if top and everything:
        raise click.UsageError("give --top or --all, not both")
    given |= {"group_by": ",".join(group_by) or None, "ignore": list(map(_ignored, ignore))}
    settings = options.checked_options(MatchSettings, given)
    history = history_of(nodes, edges, TableSettings(**tables), settings)
    with progress_bar("Matching", "events") as progress:
        result = listed(history, settings, None if everything else top or _TOP, progress)
    if report:
        write_match(report, (nodes, edges), settings.template.text, result)
    if form == "json":
        click.echo(json_of(result), nl=False)
    elif form == "csv":
        _print_csv(result["matches"])
    else:
        _print_table(result, grouped=settings.having is not None)


def _ignored(text: str) -> str | dict[str, str]:
    kind, _, value = text.partition("=")
    return {kind: value} if kind in ("id", "label", "cidr") and value else text


def _print_csv(matches: list[dict[str, Any]]) -> None:
    """A row for each edge of each match; or with --having, for each group."""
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
