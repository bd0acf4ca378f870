"""Prints results on standard output: as an aligned table, as CSV or as JSON."""

import csv
import sys
from collections.abc import Iterable, Sequence

import click
import msgspec
from tqdm import tqdm

from graphvigil.stream.alerts import Alert
from graphvigil.stream.spreadsheets import guarded
from graphvigil.terminal import printable


def print_alert(alert: Alert) -> None:
    with tqdm.external_write_mode():
        click.echo(alert.json())


def json_of(result: object) -> bytes:
    return msgspec.json.encode(result) + b"\n"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows as CSV. Text that a spreadsheet would run as a formula gets a leading
    apostrophe."""
    writer = csv.writer(sys.stdout)
    for row in (header, *rows):
        writer.writerow(map(guarded, row))
