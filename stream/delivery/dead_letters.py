"""Publishes each rejected record as it came, with its place and the reason in the headers."""

import logging
from functools import partial

from graphvigil.stream.delivery.receivers.kafka import KafkaReceiver
from graphvigil.stream.delivery.worker import Worker
from graphvigil.stream.settings.connections import KafkaOutput
from graphvigil.stream.state import rejects
from graphvigil.stream.state.outbox import DEAD_LETTERS
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)


class DeadLetters(Worker):
    def __init__(self, store: Store, settings: KafkaOutput) -> None:
        super().__init__("dead letters")
        self._store, self._topic = store, KafkaReceiver(settings)

    def _begin(self) -> None:
        store = self._store
        with store.transaction() as db:
            db.execute("INSERT OR IGNORE INTO readers VALUES (?, 0)", (DEAD_LETTERS,))
        self._position = store.rows("SELECT position FROM readers WHERE name = ?", DEAD_LETTERS)[0][
            0
        ]

    def _round(self) -> None:
        while page := rejects.page(self._store, self._position):
            for rejected in page:
                facts = {**rejected.place, "reason": rejected.reason}
                headers = [(f"graphvigil-{key}", str(fact).encode()) for key, fact in facts.items()]
                if reason := self._persist(
                    partial(self._topic.send, rejected.event, None, headers)
                ):
                    log.error(
                        "The rejected record %d stays in the state only: %s.",
                        rejected.number,
                        reason,
                    )
            self._position = page[-1].number
            with self._store.transaction() as db:
                db.execute("REPLACE INTO readers VALUES (?, ?)", (DEAD_LETTERS, self._position))

    def _measure(self) -> None:
        self.waiting = self._store.rows(
            "SELECT count(*) FROM rejected WHERE number > ?", self._position
        )[0][0]

    def _finish(self) -> None:
        self._topic.close()
