"""A subscription's worker. Each alert passes the filters, the silences and the queue, in that
order, and is then sent, unless a storm has it summed up with others."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from graphvigil.scoring.attributes import text_code
from graphvigil.stream.alerts import SEVERITIES, Alert
from graphvigil.stream.delivery.digests import of_storm
from graphvigil.stream.delivery.queues import AlertQueue, EpisodeQueue
from graphvigil.stream.delivery.receivers.base import Receiver, RefusedError, UndeliveredError
from graphvigil.stream.delivery.worker import REAL_TIME, Timer, Worker
from graphvigil.stream.settings.subscriptions import Filters, Pacing
from graphvigil.stream.state import outbox
from graphvigil.stream.state.outbox import Cursor, Held, Stored
from graphvigil.stream.state.store import Store
from graphvigil.stream.state.triage import silences
from graphvigil.stream.state.triage.silences import Silence

log = logging.getLogger(__name__)

_MINUTE = 60.0
_SILENCES_LAST = 1.0
"""The seconds for which a worker goes by the silences that it has read."""


def wanted(filters: Filters, stored: Stored) -> bool:
    """Whether an alert passes all of a subscription's filters but `statuses`. A health alert passes
    those on score and nodes, and also counts as from each detector whose input it affects."""
    alert, about = stored.alert, stored.about
    starved = alert.evidence.get("detectors", ()) if alert.kind == "health" else ()
    if filters.detectors and {alert.detector, *starved}.isdisjoint(filters.detectors):
        return False
    if filters.kinds and alert.kind not in filters.kinds:
        return False
    if filters.tags and set(alert.tags).isdisjoint(filters.tags):
        return False
    if filters.min_severity and alert.rank < SEVERITIES.index(filters.min_severity):
        return False
    watched = not (filters.nodes or filters.labels)
    watched |= not {*alert.nodes, *about.more_nodes}.isdisjoint(filters.nodes or ())
    watched |= not about.labels.isdisjoint(map(text_code, filters.labels or ()))
    strong = filters.min_score is None or alert.score >= filters.min_score
    return alert.kind == "health" or (watched and strong)


def _covered(stored: Stored, some: Iterable[Silence]) -> bool:
    alert, more = stored.alert, stored.about.more_nodes
    return any(silence.covers(alert.detector, alert.tags, alert.nodes + more) for silence in some)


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
        pacing: Pacing = Pacing(),  # noqa: B008
    ) -> None:
        super().__init__(name, Cursor(store, reader), clock)
        self._store, self._filters, self._receiver = store, filters, receiver
        self._caught_up, self._reviewed, self._reminded_at = caught_up, False, -1e9
        self._pacing, self._queue = pacing, AlertQueue(self.cursor, [])
        self._silences, self._silences_read = list[Silence](), -math.inf
        self._silenced: dict[str, Stored] = {}
        """By open incident, its last alert, if a silence has kept that from being sent."""
        self._followed: list[Silence] | None = None
        """The silences in force when the held alerts were last checked, unless more are held."""
        self._sent_at = deque[float](maxlen=pacing.storm or 0)
        self._storm_until = -math.inf

    def _last_number(self) -> int:
        return outbox.last_number(self._store)

    def _load(self) -> None:
        super()._load()
        held, group = self.cursor.held(), self._pacing.group
        self._silenced = {h.stored.alert.incident: h.stored for h in held if h.stage == "silenced"}
        held = [each for each in held if each.stage != "silenced"]
        self._queue = (
            EpisodeQueue(self.cursor, held, group) if group else AlertQueue(self.cursor, held)
        )

    def _round(self) -> None:
        cursor, receiver, pacing = self.cursor, self._receiver, self._pacing
        if not (pacing.group or pacing.storm):
            self._flush()  # what was queued under other settings
        self._retry()
        while page := cursor.following():
            self._silences_read = -math.inf
            for stored in page:
                self._consider(stored)
                cursor.position, self.queued = stored.number, len(self._queue)
                self._remind()
            cursor.save()
        if receiver.pages and not self._reviewed and self._caught_up():
            for stored in cursor.open():
                if not self._follows(stored.alert.incident) and wanted(self._filters, stored):
                    self._tell(stored)
            self._reviewed = True
        self._follow_silences()
        self._flush()
        self._remind()
        cursor.save()

    def _retry(self) -> None:
        """Resend the refused alerts that are marked for a retry, each followed by its incident's
        latest alert, so that the receiver is not left out of date."""
        for parked in self.cursor.to_retry():
            for stored in (parked, *self.cursor.superseding(parked)):
                if self._pacing.group:
                    self._queue.add(stored)
                    self.cursor.save()
                    self._park([stored], None)
                else:
                    self._park([stored], self._send(stored.alert))

    def _follows(self, incident: str) -> bool:
        return incident in self.cursor.told or incident in self._silenced

    def _consider(self, stored: Stored) -> None:
        alert, known = stored.alert, self._follows(stored.alert.incident)
        self._queue.merge(alert)
        if self._receiver.pages and not known and (alert.backfill or alert.status == "resolved"):
            self._reviewed = False
        elif known or wanted(self._filters, stored):
            self._tell(stored)

    def _tell(self, stored: Stored) -> None:
        """Queue an alert for delivery, unless one of the user's silences mutes it. The `resolved`
        alert of an incident that the receiver was told of is never muted, or the incident would
        stay open there."""
        alert = stored.alert
        if not self._is_silenced(stored):
            if alert.incident in self._silenced:  # it was still open when its silence ended
                self._unsilence(alert.incident)
            self._pass(stored)
        elif alert.status != "resolved":
            self._withhold(stored)
        else:
            if withheld := self._silenced.pop(alert.incident, None):
                self.cursor.release(withheld.number)
            if alert.incident in self.cursor.told:
                self._pass(stored)

    def _pass(self, stored: Stored, *, first: bool = False) -> None:
        """Send or queue an alert, if the subscription wants alerts of its status. An `updated`
        alert for an incident that the receiver has not heard of is sent as `firing` if `first` is
        set, if the receiver is a paging service, or if the subscription filters out updates."""
        alert, statuses, pacing = stored.alert, self._filters.statuses, self._pacing
        first |= self._receiver.pages or "updated" not in (statuses or ["updated"])
        if first and alert.status == "updated" and alert.incident not in self.cursor.told:
            stored = outbox.with_status(stored, "firing")
        if pacing.group or (pacing.storm and self._takes(stored.alert)):
            self._queue.add(stored)
        elif self._takes(stored.alert) and (reason := self._send(stored.alert)):
            self._park([stored], reason)
        self.cursor.note(alert.incident, told=alert.status != "resolved")

    def _takes(self, message: Alert) -> bool:
        return message.status in (self._filters.statuses or [message.status])

    def _is_silenced(self, stored: Stored) -> bool:
        """Whether a silence covers an alert now, or did when that was committed."""
        if self._clock.now() > self._silences_read + _SILENCES_LAST:
            self._read_silences()
        times = self._clock.wall(), stored.at
        return _covered(stored, (s for s in self._silences if "active" in map(s.state, times)))

    def _read_silences(self) -> None:
        if self.cursor.name != outbox.STANDARD_OUTPUT:
            self._silences = silences.ending_after(self._store)
        self._silences_read = self._clock.now()

    def _withhold(self, stored: Stored) -> None:
        """Keep back an alert that a silence covers, in case it is to be sent later. Only the latest
        alert of each incident is kept."""
        other = self._silenced.get(stored.alert.incident, stored)
        earlier, later = sorted((other, stored), key=lambda each: each.number)
        self.cursor.release(earlier.number)
        self.cursor.hold(Held(later, "silenced"))
        self._silenced[stored.alert.incident], self._followed = later, None

    def _unsilence(self, incident: str) -> None:
        """Send or queue the alert that was withheld while an incident was silenced. It stays
        recorded as withheld until that has been done."""
        self._pass(stored := self._silenced[incident], first=True)
        del self._silenced[incident]
        if stored not in self._queue:
            self.cursor.release(stored.number)

    def _follow_silences(self) -> None:
        """React to a change in the silences, the user's rules for muting alerts: hold back the
        queued alerts that a new one covers, and queue the alerts of open incidents that none covers
        any more."""
        if not (self._silenced or self._queue):
            return
        self._read_silences()
        told, now = self.cursor.told, self._clock.wall()
        active = [silence for silence in self._silences if silence.state(now) == "active"]
        if active == self._followed:
            return

        def silenced(stored: Stored) -> bool:
            is_open = stored.alert.status != "resolved" and stored.alert.incident in told
            return is_open and _covered(stored, active)

        for stored in self._queue.withdraw(silenced):
            if stored.alert.status == "firing":
                self.cursor.note(stored.alert.incident, told=False)
            self._withhold(stored)
        for stored in [each for each in self._silenced.values() if not _covered(each, active)]:
            self._unsilence(stored.alert.incident)
        self._followed = active

    def _flush(self) -> None:
        """Send the queued messages that are due. If that would make more than `storm` in a minute,
        send one that sums up all that wait, and then nothing for a minute."""
        queue, limit, now = self._queue, self._pacing.storm, self._clock.now()
        if now >= self._storm_until or self.draining:
            due = queue.due(math.inf if self.draining else self._clock.wall())
            count = sum(self._takes(message) for each in due for message in each.messages)
            recent = sum(at > now - _MINUTE for at in self._sent_at)
            if limit and count and count + recent > limit:
                due = queue.due(math.inf)
                messages = [m for each in due for m in each.messages if self._takes(m)]
                if reason := self._send(of_storm(messages, self._clock.wall())):
                    self._park([stored for each in due for stored in each.alerts], reason)
                self._storm_until = self._clock.now() + _MINUTE
                due = [each._replace(messages=[]) for each in due]
            for each in due:
                for message in filter(self._takes, each.messages):
                    if reason := self._send(message):
                        self._park(each.alerts, reason)
                queue.done(each, self._clock.wall())
                self.queued = len(queue)
        self.queued = len(queue)

    def _send(self, message: Alert) -> str | None:
        """Send an alert to its receiver, retrying until it is accepted. Return the reason if the
        receiver refuses it permanently, and otherwise None."""
        if not self._receiver.quick:
            self.cursor.save()
        reason = self._persist(partial(self._receiver.deliver, message))
        self._sent_at.append(self._clock.now())
        if reason:
            log.error(
                "%s refused the alert %s, which is parked: %s.", self.name, message.id, reason
            )
        return reason

    def _park(self, alerts: list[Stored], reason: str | None) -> None:
        self.cursor.park([stored.number for stored in alerts], reason)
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
