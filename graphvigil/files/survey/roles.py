"""Guesses from names and values which unrecognised columns hold a table's nodes, edge ends, counts
and times."""

import logging
import re
from collections.abc import Callable, Iterator, Set
from itertools import combinations

import numpy as np

from graphvigil.files.formats.column import Column
from graphvigil.files.formats.header import EDGES
from graphvigil.files.formats.messages import option
from graphvigil.files.formats.numerals import ADDRESS
from graphvigil.files.tables.counts import AMOUNTS
from graphvigil.files.tables.table import Table
from graphvigil.files.tables.times import are_steps, looks_like_times, time_columns
from graphvigil.runtime.dates import is_date

log = logging.getLogger(__name__)

_SIDES = re.findall(
    r"(\w+)/(\w+)",
    "source/target source/destination source/dest src/dst src/dest orig/resp orig/dest from/to "
    "origin/destination sender/receiver sender/recipient sender/beneficiary payer/payee "
    "originator/beneficiary debtor/creditor debit/credit client/server caller/callee",
)
"""Words by which the names of an edge's two ends differ."""
_MEASURE = re.compile(r"port|pkts|packets|bytes|amount|balance|mask|vlan|lat$|lon$|currency")
_ADDRESS = rf"{ADDRESS}|[0-9a-fA-F:]*::[0-9a-fA-F:.]*|([0-9a-fA-F]+:){{7}}\w+|0x[0-9a-fA-F]{{40}}"
_ID = re.compile(r".*([a-z]I[dD]|[_. -][iI][dD])")
_COUNT = re.compile(r"(?i)(.*[_ ])?(cases|deaths|count|obs_value|visits)|anzahl.*|casos|f.e?lle")
_TIME = re.compile(r"(?i)time|date|datum|stamp|start|first|seen|created|day|period|step|\bts\b")
_OTHER_TIME = re.compile(r"(?i)birth|dob|(\b|_)end|last|expir|update|report|receive|ingest")
_UNITS = {"ns": 1e17, "us": 1e14, "ms": 1e11, "s": -np.inf}
"""For each unit, the number above which a time is taken to be in it, and not in a coarser one."""


def guessed_roles(table: Table, mapped: Callable[[], Set[str]], *, is_read: bool) -> dict[str, str]:
    """Guess which columns hold a table's unrecognised edge ends, node, count or time. Log the
    guesses, and return the column names by role. `mapped` gives the node ids of the other files.
    `is_read` says that the table can be read without a guess."""
    roles: dict[str, Column] = {}
    is_counted = any(map(table.has, AMOUNTS))
    if not (table.has(*EDGES) or (is_read and is_counted and table.header.names_outright("node"))):
        roles = named_ends(table)
        if is_read and roles and not _are_of_one_kind(*roles.values()):
            roles = {}  # Attributes may be named so too, as `debit` and `credit` are.
        if not (roles or is_read):
            has_counts = table.has("count") or any(map(_COUNT.fullmatch, table.header.names))
            roles = _place(table, mapped()) or ({} if has_counts else _unnamed_ends(table))
    is_wide = sum(map(is_date, table.header.names)) > 1
    if ("node" in roles or (table.has("node") and not is_read)) and not (is_counted or is_wide):
        counts = [c for c in table.others(*roles.values()) if _COUNT.fullmatch(c.name)]
        roles |= {"count": counts[0]} if len(counts) == 1 else {}
        if roles.keys() == {"node"} and _may_hold_counts(table, roles["node"]):
            return {}  # With only that guess, each of its rows would be read as one case.
    has_events = table.has(*EDGES) or table.header.names_outright("node") or roles.keys() - {"id"}
    if has_events and not (is_wide or time_columns(table)):
        roles |= guessed_time(table.others(*roles.values(), *map(table.get, (*EDGES, *AMOUNTS))))
    return said(table, {r: c for r, c in roles.items() if r not in table.options.columns})


def said(table: Table, roles: dict[str, Column]) -> dict[str, str]:
    """Log guesses about what columns hold as the equivalent `--column ROLE=NAME` options, and
    return the column names by role."""
    if roles:
        guesses = " ".join(option("column", f"{role}={c.name}") for role, c in roles.items())
        log.info("%s: guessed %s. If that is wrong, give your own.", table.name, guesses)
    return {role: column.name for role, column in roles.items()}


def named_ends(table: Table) -> dict[str, Column]:
    """Guess an edge table's `source` and `target` columns from paired names, like `fromId` and
    `toId`. Of several pairs, prefer one that most rows fill, then addresses, and then the most
    distinct ids."""
    pairs = [pair for pair in _named_pairs(table) if all(map(_may_be_ids, pair))]
    filled = [int((~(table.no_ids(a) | table.no_ids(b))).sum()) for a, b in pairs]
    usual = [pair for pair, rows in zip(pairs, filled, strict=True) if 2 * rows > max(filled)]
    best = max(usual, key=lambda p: (all(map(_has_addresses, p)), len(_ids(*p))), default=())
    return dict(zip(EDGES, best, strict=False))


def _named_pairs(table: Table) -> Iterator[tuple[Column, Column]]:
    columns = {c.name.lower(): c for c in table.columns if not _MEASURE.search(c.name.lower())}
    for name, column in columns.items():
        for source, target in _SIDES:
            if source in name and (other := name.replace(source, target, 1)) in columns:
                yield column, columns[other]
        if name[0] == "s" and f"d{name[1:]}" in columns and _has_addresses(column):
            yield column, columns[f"d{name[1:]}"]


def _unnamed_ends(table: Table) -> dict[str, Column]:
    """Guess an edge table's `source` and `target` columns when no names pair up: two columns of
    addresses, or else two that share values, or else two named as ids. Return nothing if several
    pairs fit."""
    words = [c for c in table.columns if np.isnan(c.numbers()).all() and not looks_like_times(c)]
    words = [column for column in words if len(_ids(column)) > 2][:30]
    for pairs in (
        combinations(filter(_has_addresses, table.columns), 2),
        (p for p in combinations(words, 2) if _are_of_one_kind(*p)),
        combinations((column for column in table.columns if _ID.fullmatch(column.name)), 2),
    ):
        if found := list(pairs):
            return dict(zip(EDGES, found[0], strict=True)) if len(found) == 1 else {}
    return {}


def _place(table: Table, mapped: Set[str]) -> dict[str, Column]:
    """Find the only column whose values are mostly among the known node ids, `mapped`. Return it
    under the role `node`, or `id` in a node table, or else return nothing."""
    fitting = [c for c in table.columns if 2 * len(_ids(c) & mapped) > max(2, len(_ids(c)))]
    if len(fitting) != 1:
        return {}
    # A column such as `accountId`, whose values all differ, is a node table's id.
    is_key = _ID.fullmatch(fitting[0].name) and len(_ids(fitting[0])) == len(table)
    is_counted = any(map(_COUNT.fullmatch, table.header.names)) or any(map(table.has, AMOUNTS))
    return {"id" if is_key and not is_counted else "node": fitting[0]}


def _may_hold_counts(table: Table, node: Column) -> bool:
    """Whether a table looks like aggregated counts and not individual cases: it has a numeric
    column, and only one row for each node and time."""
    keys = [node, *time_columns(table).values()]
    rows = np.stack([column.coded.codes for column in keys], axis=1)
    has_numbers = any(not np.isnan(column.numbers()).all() for column in table.others(*keys))
    return has_numbers and len(np.unique(rows, axis=0)) == len(table)


def guessed_time(columns: list[Column]) -> dict[str, Column]:
    """Find the column of times: the first that most rows have, that varies, and that is named as
    the time of the event. Numbers count only under such a name."""
    roles = {}
    for column in columns:
        is_named = bool(_TIME.search(column.name))
        if is_named and column.matches(r"(19|20)\d\d").all():
            roles[column] = "year"
        elif looks_like_times(column) and (is_named or column.is_moment or is_date(column.at(0))):
            roles[column] = "time"

    def merit(column: Column) -> tuple[int, bool, bool]:
        return -column.empty.sum(), not _OTHER_TIME.search(column.name), len(_ids(column)) > 1

    return {roles[best]: best for best in sorted(roles, key=merit, reverse=True)[:1]}


def unit_of(times: Column) -> str | None:
    """Guess the unit of times that are numbers from their size. Steps are taken for days, and
    dates have none."""
    if times.is_moment or np.isnan(numbers := times.numbers()).all():
        return None
    if are_steps(numbers) and not 1900 <= numbers.min() <= numbers.max() < 2100:
        return "d"
    return next(unit for unit, least in _UNITS.items() if np.nanmax(numbers) > least)


def _ids(*columns: Column) -> set[str]:
    return {name for column in columns for name in column.coded.names} - {""}


def _may_be_ids(column: Column) -> bool:
    is_time = _TIME.search(column.name) and looks_like_times(column)
    is_dated = len(column) and (column.is_moment or is_date(column.at(0)))
    return not (is_time or is_dated or column.matches(r"-?\d+[.,]\d\d?").any())


def _are_of_one_kind(one: Column, other: Column) -> bool:
    """Whether two columns both hold addresses, or share ids without being much the same."""
    rows = range(min(len(one), 100))
    differ = 2 * sum(one.at(row) != other.at(row) for row in rows) > len(rows)
    shared = len(_ids(one) & _ids(other)) > 1
    return differ and (shared or (_has_addresses(one) and _has_addresses(other)))


def _has_addresses(column: Column) -> bool:
    top = column.take(np.flatnonzero(~column.empty)[:1000])
    return bool(2 * top.matches(_ADDRESS).sum() > len(top))
