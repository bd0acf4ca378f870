"""A subscription: which alerts it wants, and their delivery."""

import logging
from collections.abc import Callable
from functools import partial

import msgspec

from graphvigil.scoring.attributes import text_code
from graphvigil.stream.alerts import Alert
from graphvigil.stream.delivery.receivers.base import Receiver, RefusedError, UndeliveredError
from graphvigil.stream.delivery.worker import REAL_TIME, Timer, Worker
from graphvigil.stream.settings.subscriptions import Filters
from graphvigil.stream.state import outbox
from graphvigil.stream.state.outbox import Cursor, Stored
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)


def wanted(filters: Filters, stored: Stored) -> bool:
    """Whether an alert passes all the filters but `statuses`. A health alert has no score and no
    nodes, so those filters pass it. It also passes as from each detector that is starved."""
    alert, about = stored.alert, stored.about
    starved = alert.evidence.get("detectors", ()) if alert.kind == "health" else ()
    if filters.detectors and {alert.detector, *starved}.isdisjoint(filters.detectors):
        return False
    if filters.kinds and alert.kind not in filters.kinds:
        return False
    watched = not (filters.nodes or filters.labels)
    watched |= not {*alert.nodes, *about.more_nodes}.isdisjoint(filters.nodes or ())
    watched |= not about.labels.isdisjoint(map(text_code, filters.labels or ()))
    strong = filters.min_score is None or alert.score >= filters.min_score
    return alert.kind == "health" or (watched and strong)


class Subscriber(Worker):
    """The worker that sends one receiver the alerts that pass some filters.

    Once told of an incident, it follows that to its end, whatever the filters say. It keeps its
    place in the state as `reader`, and messages call it `name`.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        reader: str,
        filters: Filters,
        receiver: Receiver,
        caught_up: Callable[[], bool],
        clock: Timer = REAL_TIME,
    ) -> None:
        super().__init__(name, Cursor(store, reader), clock)
        self._store, self._filters, self._receiver = store, filters, receiver
        self._caught_up, self._reviewed, self._reminded_at = caught_up, False, -1e9

    def _last_number(self) -> int:
        return outbox.last_number(self._store)

    def _round(self) -> None:
        cursor, receiver = self.cursor, self._receiver
        for stored in cursor.to_retry():
            self._send(stored, again=True)
            for latest in cursor.superseding(stored):  # or the receiver would be left with old news
                self._send(latest, again=True)
        while page := cursor.following():
            for stored in page:
                self._consider(stored)
                cursor.position = stored.number
                self._remind()
            cursor.save()
        if receiver.pages and not self._reviewed and self._caught_up():
            for stored in cursor.open():
                if stored.alert.incident not in cursor.told and wanted(self._filters, stored):
                    self._tell(stored)
            self._reviewed = True
        self._remind()
        cursor.save()

    def _consider(self, stored: Stored) -> None:
        alert, known = stored.alert, stored.alert.incident in self.cursor.told
        if self._receiver.pages and not known and (alert.backfill or alert.status == "resolved"):
            self._reviewed = False
        elif known or wanted(self._filters, stored):
            self._tell(stored)

    def _tell(self, stored: Stored) -> None:
        """Send an alert if its status is wanted. An update of an incident that this reader has not
        been told of may be sent as `firing`."""
        alert, statuses = stored.alert, self._filters.statuses
        first = alert.status == "updated" and alert.incident not in self.cursor.told
        if first and (self._receiver.pages or "updated" not in (statuses or ["updated"])):
            alert = msgspec.structs.replace(alert, status="firing")
        if alert.status in (statuses or [alert.status]):
            self._send(Stored(stored.number, alert, stored.about))
        self.cursor.note(alert)

    def _send(self, stored: Stored, again: bool = False) -> None:
        if not self._receiver.quick:
            self.cursor.save()
        reason = self._persist(partial(self._receiver.deliver, stored.alert))
        if reason:
            log.error(
                "%s refused the alert %s, which is parked: %s.", self.name, stored.alert.id, reason
            )
        if reason or again:
            self.cursor.park(stored.number, reason)
            self.parked = self.cursor.parked()

    def _remind(self) -> None:
        """Tell the receiver again of the open incidents, if that is due. After a failed reminder
        the next one comes sooner."""
        receiver, now = self._receiver, self._clock.now()
        if now < self._reminded_at + receiver.reminder:
            return
        self._reminded_at = now
        firing: list[Alert] = [
            s.alert for s in self.cursor.open() if s.alert.incident in self.cursor.told
        ]
        if firing:
            try:
                receiver.remind(firing)
                self.failing = False
            except (UndeliveredError, RefusedError):
                self.outcomes["failed"] += 1
                self.failing, self._reminded_at = True, now - 0.9 * receiver.reminder

    def _close(self) -> None:
        self._receiver.close()
