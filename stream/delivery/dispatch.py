"""Keeps a delivery worker for each subscription's target, through reloads and changes by the
API."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dead_letters import DeadLetters
from graphvigil.stream.delivery.receivers import numbered, receivers_for
from graphvigil.stream.delivery.receivers.base import Receiver
from graphvigil.stream.delivery.receivers.lines import Display
from graphvigil.stream.delivery.subscriber import Subscriber
from graphvigil.stream.delivery.worker import REAL_TIME, Timer, Worker
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import Filters, Subscription
from graphvigil.stream.state import outbox, subscriptions
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)

_LAST_DELIVERIES = 5.0
"""How long a stopping service waits for its subscriptions. What is left is sent after a restart."""
_MOST_ADDED = 100
_NAP = 0.01
Routes = list[tuple[Subscription, list[Receiver]]]
"""Each subscription, with a receiver for each of its targets."""


class ConflictError(InputError):
    """A subscription cannot be added or deleted, because of the subscriptions that exist."""


@dataclass(frozen=True)
class Targets:
    """The threads that deliver one subscription's alerts, one for each destination, with their
    combined status: alerts waiting, alerts refused, and whether any is failing."""

    workers: list[Subscriber]

    @property
    def waiting(self) -> int:
        """The number of alerts that the slowest target has yet to be sent."""
        return max(worker.waiting for worker in self.workers)

    @property
    def parked(self) -> int:
        """The number of alerts that the subscription's targets have refused."""
        return sum(worker.parked for worker in self.workers)

    @property
    def failing(self) -> bool:
        """Whether the latest attempt to send an alert failed for any of this subscription's
        destinations."""
        return any(worker.failing for worker in self.workers)


class Dispatch:
    """Starts, wakes and stops the threads that deliver alerts to subscribers. Only the service's
    own thread may change it.

    `show` is called with every alert. `caught_up` returns whether the service has worked through
    its backlog, so that the incidents now open are really current.
    """

    def __init__(
        self,
        store: Store,
        show: Callable[[Alert], None],
        caught_up: Callable[[], bool],
        clock: Timer = REAL_TIME,
    ) -> None:
        self._store, self._show, self._caught_up, self._clock = store, show, caught_up, clock
        self.added: dict[str, Subscription] = {}
        """The subscriptions that the API has made, by name."""
        self.subscribers: dict[str, tuple[Subscription, Targets]] = {}
        self.workers: list[Worker] = []
        """All workers but the one that prints to standard output."""
        self._shown: list[Worker] = []
        self._former: dict[str, Worker] = {}
        self._configured: set[str] = set()
        self._sending = False
        """Whether the workers run, as they do only on the leader."""

    @property
    def _all(self) -> list[Worker]:
        return [*self.workers, *self._shown]

    @property
    def _readers(self) -> list[str]:
        return [worker.cursor.name for worker in self._all]

    def routes(self, settings: Settings) -> Routes:
        """Pair each alert subscription, from `settings` or created through the API, with new
        senders for its destinations. This may raise an error, but changes nothing that is
        running."""
        wanted = self._stored() | {s.name: s for s in settings.subscriptions}
        return [(subscription, receivers_for(subscription)) for subscription in wanted.values()]

    def arrange(self, settings: Settings, routes: Routes) -> None:
        """Create, without starting them, the threads that deliver alerts for `routes`: pairs of a
        subscription and the senders for its destinations."""
        store, self._configured = self._store, {s.name for s in settings.subscriptions}
        self.added = {s.name: s for s, _ in routes if s.name not in self._configured}
        self._former = {worker.cursor.name: worker for worker in self._all}
        self.subscribers = {s.name: (s, self._targets(s, receivers)) for s, receivers in routes}
        self.workers[:] = [w for _, targets in self.subscribers.values() for w in targets.workers]
        if settings.dead_letters:
            self.workers.append(DeadLetters(store, settings.dead_letters.kafka, self._clock))
        shown = outbox.STANDARD_OUTPUT, Filters(), Display(self._show), bool
        self._shown = [Subscriber(store, "standard output", *shown, self._clock)]
        for reader in self._former.keys() - self._readers:
            self._former[reader].retire()

    def adopt(self) -> None:
        """On the leader, make sure that each current receiver of alerts has a stored position in
        the log of alerts, and delete all other positions. A subscription in the configuration
        replaces one of the same name made through the API."""
        with self._store.transaction() as db:
            for name in self._configured:
                subscriptions.delete(db, name)
        for name, left in outbox.keep_readers(self._store, self._readers).items():
            log.warning(
                "The subscription %s is removed, with %d alerts that it had not read.", name, left
            )

    def start(self) -> None:
        """Start the threads that deliver alerts to the subscriptions, which `arrange` has set
        up."""
        self._sending = True
        for worker in self._all:
            worker.start(self._former.pop(worker.cursor.name, None))

    def add(self, subscription: Subscription) -> Targets:
        """Store a subscription that the API was given. It starts with the next alert."""
        name, store = subscription.name, self._store
        readers = [outbox.reader_of(name, each.target) for each in receivers_for(subscription)]
        with store.transaction(any_member=True) as db:
            if name in self._configured or name in (stored := self._stored()):
                raise ConflictError(f"there is a subscription named `{name}` already")
            if len(stored) >= _MOST_ADDED:
                raise ConflictError(f"the API makes at most {_MOST_ADDED} subscriptions")
            subscriptions.add(db, subscription)
            for reader in readers:
                outbox.reset_reader(db, reader, outbox.last_number(store))
            stored = self._stored()
        self._change_to(stored)
        return self.subscribers[name][1]

    def remove(self, name: str) -> bool:
        """Delete a subscription of the API. Return False if there is none of that name."""
        if name in self._configured:
            raise ConflictError(f"`{name}` is in the configuration; remove it there")
        with self._store.transaction(any_member=True) as db:
            removed = (stored := self._stored()).pop(name, None)
            subscriptions.delete(db, name)
        self._change_to(stored)
        return removed is not None

    def refresh(self) -> None:
        """Take on the subscriptions that another service's API has added or deleted."""
        self._change_to(self._stored())

    def check(self, wake: bool = False) -> None:
        """Raise the error of any alert delivery thread that has failed to use the state database.
        With `wake`, also wake those threads to look for new alerts."""
        for worker in self._all:
            if worker.failure:
                raise worker.failure
            if wake:
                worker.wake()

    def stop(self) -> None:
        """Ask every thread that delivers alerts to stop, without waiting for it."""
        for worker in self._all:
            worker.stop()

    def drain(self, pause: Callable[[], None]) -> None:
        """Wait until every committed alert has been sent. `pause` may raise to give up."""
        for worker in self._all:
            worker.draining = True
        self.check(wake=True)
        while any(worker.busy for worker in self._all):
            pause()
            time.sleep(_NAP)
        self.check()

    def close(self, seconds: float = _LAST_DELIVERIES) -> None:
        """Stop the workers, once those that are not failing have had some `seconds` to finish."""
        deadline = time.time() + seconds
        while time.time() < deadline and any(c.busy and not c.failing for c in self._all):
            time.sleep(_NAP)
        self.stop()
        deadline = time.time() + seconds / 2
        for worker in self._all:
            worker.join(max(0.0, deadline - time.time()))

    def retire(self) -> None:
        """Stop the workers at once and for good, since this service no longer leads."""
        self._sending = False
        for worker in self._all:
            worker.retire()

    def _targets(self, subscription: Subscription, receivers: list[Receiver]) -> Targets:
        workers = []
        for name, receiver in numbered(subscription.name, receivers).items():
            reader = outbox.reader_of(subscription.name, receiver.target)
            route = name, reader, subscription, receiver
            workers.append(
                Subscriber(self._store, *route, self._caught_up, self._clock, subscription.pacing)
            )
        return Targets(workers)

    def _stored(self) -> dict[str, Subscription]:
        return {each.name: each for each in subscriptions.read(self._store)}

    def _change_to(self, stored: dict[str, Subscription]) -> None:
        """Stop and create alert delivery threads, so that those for subscriptions made through the
        API agree with the `stored` subscriptions."""
        added = {name: each for name, each in stored.items() if name not in self._configured}
        if added == self.added:
            return
        subscribers, new = dict(self.subscribers), list[Worker]()
        for name in (name for name, each in self.added.items() if added.get(name) != each):
            for worker in subscribers.pop(name)[1].workers:
                self.workers.remove(worker)
                worker.retire()
            log.info("The subscription %s is removed.", name)
        for name in (name for name in added if name not in subscribers):
            subscribers[name] = added[name], self._targets(added[name], receivers_for(added[name]))
            new += subscribers[name][1].workers
            log.info("The subscription %s is added.", name)
        self.added, self.subscribers = added, subscribers
        self.workers += new
        if self._sending:
            outbox.keep_readers(self._store, self._readers)
            for each in new:
                each.start(None)
