"""A kind of detector that the product does not have: a node that sends too many edges at once."""

import math
from collections import Counter

from graphvigil.stream.detectors.base import Detector, Measure
from graphvigil.stream.detectors.incidents import Finding
from graphvigil.stream.events.batch import EDGE
from graphvigil.stream.records import Record
from graphvigil.stream.settings.base import Section

KIND = "chatter", "tests.support.toy:Chatter"


class ChatterSettings(Section):
    limit: int = 3
    every: float = 5.0


class ChatterRecord(Record):
    sent: dict[str, int]
    rounds: list[tuple[float, dict[str, int]]]
    due: float


class Chatter(Detector):
    kind = stored_as = "chatter"
    Options, Stored = ChatterSettings, ChatterRecord

    def __init__(self, setup, graph):
        super().__init__(setup, graph)
        self._sent, self._rounds, self.due = Counter(), [], -math.inf

    def observe(self, events, clock):
        self._sent.update(events[events["op"] == EDGE].spelt("node"))
        if self.due <= clock.reached > -math.inf:
            self.due = (clock.reached // self.settings.every + 1) * self.settings.every
            self._rounds.append((clock.reached, dict(self._sent)))
            self._sent.clear()
            self.waiting_since = min(self.waiting_since, clock.now)

    def next_job(self):
        if not self._rounds:
            self.waiting_since = math.inf
            return None
        time, sent = self._rounds.pop(0)

        def job(progress):
            findings = [
                Finding(frozenset([node]), count, lambda _, node=node: (f"{node} chatters.", {}))
                for node, count in sent.items()
                if count > self.settings.limit
            ]
            return lambda: self.incidents.step(findings, time)

        return job

    def record(self):
        return ChatterRecord(dict(self._sent), list(self._rounds), self.due)

    def restore(self, record, former):
        self._sent, self._rounds, self.due = Counter(record.sent), record.rounds, record.due
        return True

    def status(self):
        return {"state": "watching", "limit": self.settings.limit}

    def measures(self):
        yield Measure(
            "chatter_senders", "Nodes that have sent since the last round.", len(self._sent)
        )
