"""Finds the attribute values that a rule needs as numbers, but that are non-numeric text."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphvigil.runtime.arrays import Array
from graphvigil.scoring.patterns.conditions import number_in, reads
from graphvigil.scoring.rules.rule import Rule
from graphvigil.stream.detectors.matching.intake import IndexedBatch
from graphvigil.stream.events.batch import ABSENT

_PLAIN = re.compile(r"[1-9][0-9]{0,20}(\.[0-9]{0,20})?").fullmatch
"""A quick test that most amounts pass."""
_NO_VALUE = re.compile(r"(?i)|n/?a|#n/a|nan|null|none|-|\?")


class Misfits(NamedTuple):
    """The events of a batch in which one attribute is text that spells no number."""

    attribute: str
    of_edges: bool
    rows: Array
    texts: list[str]

    def message(self, at: int) -> str:
        """Return a warning that an attribute which a rule needs as a number holds non-numeric text,
        quoting the offending value at index `at`."""
        return (
            f"`{self.attribute}` is {self.texts[at][:40]!r} on "
            f"{'an edge' if self.of_edges else 'a node'}, which is not a plain number like 1234.5, "
            "so conditions on it fail and matches may be missed."
        )


class Numbers:
    """Checks events for non-numeric text in the attributes that a rule uses as numbers."""

    def __init__(self, rule: Rule) -> None:
        read = reads(*rule.template.conditions, *rule.having)
        numeric = (each for each in read if each.feature.needs_number)
        self.wanted = sorted({(each.feature.attribute, each.part.is_edge) for each in numeric})
        self.occurring = set[tuple[str, bool]]()
        """Those that have been a number."""
        self._types = rule.template.types

    def misfits(self, intake: IndexedBatch) -> Iterator[Misfits]:
        """Yield, attribute by attribute, the node events and the edges of the rule's types whose
        value is text that spells no number."""
        batch = intake.batch
        for attribute, of_edges in self.wanted:
            if (places := intake.by_name.get(attribute)) is None:
                continue
            given = batch.attrs[places]
            if (attribute, of_edges) in self.occurring and (given["text"] == ABSENT).all():
                continue
            usable = intake.edges_of(self._types) if of_edges else intake.nodes
            given = given[np.isin(given["row"], usable)]
            spelt = given[given["text"] != ABSENT]
            codes, which = np.unique(spelt["text"], return_inverse=True)
            texts = batch.texts_of(codes)
            unread = np.array([not _PLAIN(t) and math.isnan(number_in(t)) for t in texts], bool)
            if len(spelt) < len(given) or not unread.all():
                self.occurring.add((attribute, of_edges))
            unread[unread] = [not _NO_VALUE.fullmatch(texts[at]) for at in np.flatnonzero(unread)]
            if (odd := unread[which]).any():
                found = [texts[code] for code in which[odd].tolist()]
                yield Misfits(attribute, of_edges, spelt["row"][odd], found)
