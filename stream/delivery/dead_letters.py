"""Publishes each rejected record as it came, with its place and the reason in the headers."""

import logging
from functools import partial

import msgspec

from graphvigil.stream.delivery.receivers.kafka import KafkaReceiver
from graphvigil.stream.delivery.worker import REAL_TIME, Timer, Worker
from graphvigil.stream.settings.connections import KafkaOutput
from graphvigil.stream.sources.partitions.positions import Rejected
from graphvigil.stream.state import outbox, rejects
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)


class DeadLetters(Worker):
    """The worker that sends rejected records to a Kafka topic."""

    def __init__(self, store: Store, settings: KafkaOutput, clock: Timer = REAL_TIME) -> None:
        super().__init__("dead letters", outbox.Cursor(store, outbox.DEAD_LETTERS), clock)
        self._store, self._topic = store, KafkaReceiver(settings)

    def _last_number(self) -> int:
        return rejects.last_number(self._store)

    def _round(self) -> None:
        while page := rejects.page(self._store, self.cursor.position):
            for rejected in page:
                self.cursor.position = rejected.number - 1  # past any that were pruned
                self._send(rejected)
                self.cursor.position = rejected.number
            self.cursor.save()

    def _send(self, rejected: Rejected) -> None:
        """Publish one rejected record under a key of its own, since a compacted topic needs a key
        and keeps only the last record of each."""
        key = msgspec.json.encode({"number": rejected.number, **rejected.place})
        facts = {**rejected.place, "reason": rejected.reason}
        headers = [(f"graphvigil-{name}", str(fact).encode()) for name, fact in facts.items()]
        if why := self._persist(partial(self._topic.send, rejected.event, key, headers)):
            log.error("The rejected record %d stays in the state only: %s.", rejected.number, why)

    def _close(self) -> None:
        self._topic.close()
