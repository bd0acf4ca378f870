"""An engine with its state, driven by hand and on a made-up wall clock."""

import json
import random

import numpy as np
from pydantic import TypeAdapter

from graphvigil.stream.driver import Driver, Jobs
from graphvigil.stream.settings.state import StateLocation
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.decoding.decoders import unmapped
from graphvigil.stream.sources.partitions.partition import RecordPartition, Records
from graphvigil.stream.sources.partitions.positions import Position
from graphvigil.stream.state.commit import Committer, stored_positions
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.store import open_store
from tests.support.running import eventually

NOW = 1e9


def located(state):
    """A folder or a database's address, as the settings hold it."""
    return TypeAdapter(StateLocation).validate_python(state)


def led(state):
    """The store of a state, as its leader has it."""
    store = open_store(located(state), owner=True)
    eventually(store.lead)
    return store


class SlowJobs(Jobs):
    """Jobs that take a random number of turns, as those in the background do."""

    def __init__(self, seed, patient):
        super().__init__()
        self._draw, self._patient, self._started = random.Random(seed), patient, {}

    @property
    def awaited(self):
        return self._patient and bool(self._started)

    @property
    def overdue(self):
        return self._draw.random() < 0.1

    def start(self, detector, job, *, timed=True):
        self._started[detector.name] = detector, job

    def result(self, name):
        if name not in self._results and self._draw.random() < 0.4:
            return None
        self.done(name)
        del self._started[name]
        return super().result(name)

    def done(self, name):
        if name not in self._results:
            super().start(*self._started[name])
        return True


class Durable:
    def __init__(self, state, settings, jobs=Jobs, partitions=1, cluster=None):
        self.store, self._settings, self._jobs = led(state), settings, jobs
        self._partitions, self._cluster = partitions, cluster
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()

    def restart(self, standby=None):
        """As after a kill, but that all that was fed must have been applied. A `standby` is a
        recovery that has followed it, and now takes over."""
        settings, cluster = self._settings, self._cluster
        self.recovered = recovered = standby.finish() if standby else recover(self.store, cluster)
        self._committer = committer = Committer(self.store, recovered and recovered.shelf)
        self.engine = recovered.engine if recovered else committer.new_engine(settings, cluster)
        self.driver = Driver(self.engine, self._jobs(), journalled=True)
        decoder, positions = unmapped(self._settings.timezone), stored_positions(self.store)
        keys = list(map(str, range(self._partitions)))
        self.partitions = [
            RecordPartition(k, k, self._settings, decoder, lambda _: {}) for k in keys
        ]
        for partition in self.partitions:
            if partition.key in positions:
                partition.resume(positions[partition.key])
        self.driver.follow([Source(*self.partitions)])
        if recovered:
            self.driver.resume(recovered.started)
        else:
            self.checkpoint()

    def feed(self, events, first=0):
        """Each goes to the partition of its node or pair. `first` is their number in the stream."""
        for number, partition in enumerate(self.partitions):
            own = [(i, e) for i, e in enumerate(events, first) if self._partition_of(e) == number]
            if own:
                values, arrivals = [json.dumps(e).encode() for _, e in own], [i for i, _ in own]
                records = Records(values, lambda _: Position(0, 0, ""), np.array(arrivals))
                partition.push(records, NOW)
        self.driver.turn(NOW, ended=True)
        while self.driver.backlogged or any(p.unapplied for p in self.partitions):
            self.driver.turn(NOW, ended=True)

    def settle(self):
        while self.driver.unfinished:
            self.driver.turn(NOW, ended=True)

    def commit(self):
        self._committer.commit(self.engine, pending := self.driver.take(), {}, whole=True)
        return pending.alerts

    def checkpoint(self):
        assert self.driver.settle(self.engine.detectors.names)
        alerts = self.commit()
        self._committer.begin_checkpoint(self.engine)
        return alerts + self.commit()

    def _partition_of(self, event):
        ends = (event.get(field) or "" for field in ("id", "node", "source", "target"))
        return sum("".join(ends).encode()) % self._partitions
