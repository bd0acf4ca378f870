"""Queues of the alerts that wait to be sent to one receiver, either singly or as one message for
each episode (a group of related incidents).

Queued alerts are saved together with the subscription's delivery position, so they survive a
restart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphvigil.stream.alerts import Alert, episode_of
from graphvigil.stream.delivery.digests import of_episode
from graphvigil.stream.settings.subscriptions import GroupSettings
from graphvigil.stream.state.outbox import Cursor, Held, Stored


class Due(NamedTuple):
    """Some queued alerts that are due, and the messages to send for them."""

    alerts: list[Stored]
    messages: list[Alert]


class AlertQueue:
    """Waiting alerts, each of which is a message of its own, and is due at once."""

    def __init__(self, cursor: Cursor, held: list[Held]) -> None:
        """Make a queue of alerts to send, starting with those in `held` that were still waiting
        when delivery last stopped."""
        self._cursor, self._waiting = cursor, dict[int, Stored]()
        for each in held:
            if each.stage == "waiting":
                self._waiting[each.stored.number] = each.stored
            else:
                cursor.release(each.stored.number)

    def __len__(self) -> int:
        return len(self._waiting)

    def __contains__(self, stored: Stored) -> bool:
        return stored.number in self._waiting

    def add(self, stored: Stored) -> None:
        """Queue an alert."""
        self._waiting[stored.number] = stored
        self._cursor.hold(Held(stored, "waiting"))

    def merge(self, alert: Alert) -> None:
        """Do nothing: a queue that sends alerts singly need not regroup them when episodes merge.
        It is called for every alert, wanted or not."""

    def withdraw(self, unwanted: Callable[[Stored], bool]) -> list[Stored]:
        """Take some waiting alerts out of the queue, and return them in order."""
        taken = list(filter(unwanted, self._waiting.values()))
        self.done(Due(taken, []))
        return taken

    def due(self, now: float) -> list[Due]:
        """Return what is to be sent by a time on the wall clock."""
        return [Due([stored], [stored.alert]) for stored in self._waiting.values()]

    def done(self, due: Due, now: float = 0.0) -> None:
        """Take alerts out of the queue, since their messages have been sent."""
        for stored in due.alerts:
            del self._waiting[stored.number]
            self._cursor.release(stored.number)


@dataclass
class _Group:
    """The alerts of one episode (a group of related incidents) that have been sent to one
    destination, and those that wait to be sent."""

    episode: str
    sent: dict[str, Stored] = field(default_factory=dict)
    """By incident, the last alert that a message has covered."""
    waiting: list[Stored] = field(default_factory=list)
    sent_at: float = -math.inf

    def latest(self, *, resolved: bool = True) -> dict[str, Stored]:
        """Return the newest alert, sent or still queued, of each incident in this group of related
        incidents. If `resolved` is false, queued `resolved` alerts are passed over."""
        latest = dict(self.sent)
        for stored in self.waiting:
            newer = stored.number >= latest.get(stored.alert.incident, stored).number
            if newer and (resolved or stored.alert.status != "resolved"):
                latest[stored.alert.incident] = stored
        return latest

    @property
    def over(self) -> bool:
        return all(stored.alert.status == "resolved" for stored in self.latest().values())

    @property
    def urgent(self) -> bool:
        """Whether the episode is new, over, or more severe than the receiver knows."""
        known = max((stored.alert.rank for stored in self.sent.values()), default=-1)
        return any(stored.alert.rank > known for stored in self.waiting) or self.over

    def messages(self) -> list[Alert]:
        """Return the messages to send for an episode's waiting alerts. If it resolved before they
        went out, a firing or updated message still precedes the resolved one."""
        messages = []
        if any(stored.alert.status != "resolved" for stored in self.waiting):
            alerts = [stored.alert for stored in self.latest(resolved=not self.over).values()]
            messages.append(of_episode(self.episode, "updated" if self.sent else "firing", alerts))
        if self.over:
            alerts = [stored.alert for stored in self.latest().values()]
            messages.append(of_episode(self.episode, "resolved", alerts))
        return messages


class EpisodeQueue(AlertQueue):
    """Waiting alerts, grouped by episode. An incident stays in the group in which it was first
    sent, even if its episode merges later, so that every message that fired is also resolved."""

    def __init__(self, cursor: Cursor, held: list[Held], settings: GroupSettings) -> None:
        super().__init__(cursor, [])
        self._settings, self._groups = settings, dict[str, _Group]()
        self._group_of: dict[str, _Group] = {}
        self._unsent: dict[str, _Group] = {}
        """The groups in which alerts wait."""
        for stored, stage, episode in held:
            if stage == "waiting":
                self._put(stored, episode)
            else:
                self._group(stored.alert, episode).sent[stored.alert.incident] = stored

    def add(self, stored: Stored) -> None:
        """Queue an alert with the others of its episode."""
        if stored not in self:
            self._cursor.hold(Held(stored, "waiting", self._put(stored, None).episode))

    def merge(self, alert: Alert) -> None:
        """Move the queued alerts of an alert's `merged_episodes` into its own episode, for each
        merged episode about which no message has been sent."""
        for name in alert.merged_episodes:
            if (group := self._groups.get(name)) and not group.sent:
                self._drop(group)
                for stored in group.waiting:
                    heir = self._put(stored, alert.episode)
                    self._cursor.hold(Held(stored, "waiting", heir.episode))

    def withdraw(self, unwanted: Callable[[Stored], bool]) -> list[Stored]:
        """Take some waiting alerts out of the queue, and return them in order."""
        taken = sorted(filter(unwanted, self._waiting.values()), key=lambda each: each.number)
        for stored in taken:
            self._cursor.release(self._waiting.pop(stored.number).number)
        for group in list(self._unsent.values()) if taken else ():
            group.waiting = [each for each in group.waiting if each in self]
            if not group.waiting:
                del self._unsent[group.episode]
                if not group.sent:
                    del self._groups[group.episode]
        for name in {stored.alert.incident for stored in taken}:
            if name not in self._group_of[name].sent:
                del self._group_of[name]
        return taken

    def due(self, now: float) -> list[Due]:
        """Return the groups whose first waiting alert is `wait` old, and whose last message is
        `every` old unless they are urgent."""
        return [
            Due(list(group.waiting), group.messages())
            for group in self._unsent.values()
            if group.waiting[0].at + self._settings.wait <= now
            and (group.sent_at + self._settings.every <= now or group.urgent)
        ]

    def done(self, due: Due, now: float = 0.0) -> None:
        """Note that a group's messages have been sent. It is forgotten if it is over."""
        group = self._group_of[due.alerts[0].alert.incident]
        over, latest = group.over, group.latest()
        kept = {} if over else {stored.number: stored for stored in latest.values()}
        for stored in (*group.sent.values(), *group.waiting):
            if stored.number not in kept:
                self._cursor.release(stored.number)
            elif stored in self:
                self._cursor.hold(Held(stored, "sent", group.episode))
            self._waiting.pop(stored.number, None)
        if over:
            return self._drop(group)
        group.sent, group.waiting = latest, []
        group.sent_at = now if due.messages else group.sent_at
        del self._unsent[group.episode]

    def _group(self, alert: Alert, episode: str | None) -> _Group:
        if alert.incident not in self._group_of:
            name = episode or alert.episode or episode_of(alert.incident)
            self._group_of[alert.incident] = self._groups.setdefault(name, _Group(name))
        return self._group_of[alert.incident]

    def _put(self, stored: Stored, episode: str | None) -> _Group:
        group = self._group(stored.alert, episode)
        group.waiting.append(stored)
        self._waiting[stored.number], self._unsent[group.episode] = stored, group
        return group

    def _drop(self, group: _Group) -> None:
        del self._groups[group.episode], self._unsent[group.episode]
        for name in group.latest():
            del self._group_of[name]
