"""The timed edges that `init` has read, kept in columns so that rules can be fitted to them."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from graphvigil.files.formats.amounts import CURRENCY_CODES
from graphvigil.files.formats.header import key_of
from graphvigil.runtime.arrays import Array, Indices, Times
from graphvigil.stream.events.batch import ABSENT, Batch

MOST_EDGES = 5_000_000
"""Edges after so many are not kept."""
_QUANTITIES = {
    "amount": (r"(.*_)?(amount|amt)", r"(.*_)?(amount|amt)_.*"),
    "port": (r"(.*_)?((dst|dest|destination|target|resp)_?|d)(port|p)|dpt", r"port"),
    "bytes": (
        r"(.*_)?((orig|src|source|sent|out)_?|s)bytes|(.*_)?bytes_?(sent|out|toserver)",
        r"(.*_)?(bytes|octets)",
    ),
}
"""For each quantity that a rule may read, patterns for its attribute's name, the surest first."""


class TimedEdges(NamedTuple):
    """Edges as parallel arrays, with nodes as numbers."""

    sources: Array
    targets: Array
    times: Times


class Traffic:
    """Gathers timed edges, with those of their attributes that may be amounts, ports or bytes."""

    def __init__(self) -> None:
        self._parts: list[TimedEdges] = []
        self._values: dict[str, list[tuple[Array, Array]]] = {}
        """By attribute, pairs of arrays: the places of edges, and their numbers."""
        self._currencies = defaultdict[str, Counter[str]](Counter)
        self.count = 0
        self.attributes: set[str] = set()
        self.amount = ""
        """The column that the user named as the amount, if any."""

    @property
    def edges(self) -> TimedEdges:
        """All the edges that were kept, of which there must be one."""
        return TimedEdges(*map(np.concatenate, zip(*self._parts, strict=True)))

    def note(self, batch: Batch, rows: Indices, ends: Array) -> None:
        """Store the edges at these `rows` of a batch that have times, with any amounts, ports or
        bytes, up to `MOST_EDGES`. `ends` has their sources and targets."""
        timed = np.flatnonzero(~np.isnan(batch["time"][rows]))[: MOST_EDGES - self.count]
        if not len(timed):
            return
        kept = batch[rows[timed]]
        self._parts.append(TimedEdges(ends[0, timed], ends[1, timed], kept["time"].copy()))
        self.attributes.update(kept.texts_of(kept.used(kept.attrs["name"])))
        words = kept.attrs[kept.attrs["text"] != ABSENT]
        words = words[kept.among(words["text"], {*CURRENCY_CODES.split(), *"$€£¥"})]
        for code in np.unique(words["name"]):
            texts = kept.texts_of(words["text"][words["name"] == code])
            self._currencies[kept.texts[code]].update(texts)
        attrs = kept.attrs[np.isfinite(kept.attrs["number"])]
        for name in set(kept.texts_of(kept.used(attrs["name"]))):
            if any(self._rank(name, kind) is not None for kind in _QUANTITIES):
                own = attrs[kept.among(attrs["name"], [name])]
                self._values.setdefault(name, []).append((self.count + own["row"], own["number"]))
        self.count += len(timed)

    def quantity(self, kind: str) -> tuple[str, Array] | None:
        """Return the name of the attribute that holds the `amount`, `port` or `bytes`, and its
        value on each edge or NaN. Return None unless a quarter of the edges have such a number."""
        ranks = ((self._rank(name, kind), name) for name in self._values)
        for _, name in sorted(pair for pair in ranks if pair[0] is not None):
            values = np.full(self.count, np.nan)
            for places, numbers in self._values[name]:
                values[places] = numbers
            if 4 * np.isfinite(values).sum() >= self.count:
                return name, values
        return None

    def mixed_currencies(self) -> dict[str, list[str]]:
        """Return the attributes that name a currency on most edges, and not always the same one,
        each with its currencies, the commonest first."""
        return {
            name: [currency for currency, _ in seen.most_common()]
            for name, seen in self._currencies.items()
            if len(seen) > 1 and 2 * seen.total() > self.count
        }

    def _rank(self, name: str, kind: str) -> int | None:
        """Say how surely an attribute's name is that of a quantity: 0 is surest, and None not."""
        if kind == "amount" and self.amount:
            return 0 if key_of(name) == key_of(self.amount) else None
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
        return next((at for at, p in enumerate(_QUANTITIES[kind]) if re.fullmatch(p, words)), None)
