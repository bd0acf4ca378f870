"""All the workers of a service, through reloads and changes by the API."""

import logging
import time
from collections.abc import Callable

from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dead_letters import DeadLetters
from graphvigil.stream.delivery.receivers import receiver_for
from graphvigil.stream.delivery.receivers.base import Receiver
from graphvigil.stream.delivery.receivers.lines import Display
from graphvigil.stream.delivery.subscriber import Subscriber
from graphvigil.stream.delivery.worker import Worker
from graphvigil.stream.errors import InputError
from graphvigil.stream.settings.subscriptions import Filters, Subscription
from graphvigil.stream.state import outbox, subscriptions
from graphvigil.stream.state.store import Store

log = logging.getLogger(__name__)

_LAST_DELIVERIES = 5.0
"""How long a stopping service waits for its subscriptions. What is left is sent after a restart."""
_MOST_ADDED = 100
_NAP = 0.01
Routes = list[tuple[Subscription, Receiver]]


class ConflictError(InputError):
    """The subscriptions that there are forbid this change."""


class Dispatch:
    """Only the service's own thread may change it. `show` gets every alert."""

    def __init__(
        self, store: Store, show: Callable[[Alert], None], caught_up: Callable[[], bool]
    ) -> None:
        self._store, self._show, self._caught_up = store, show, caught_up
        self.added = {
            subscription.name: subscription for subscription in subscriptions.read(store.folder)
        }
        self.subscribers: dict[str, tuple[Subscription, Subscriber]] = {}
        self.workers: list[Worker] = []
        """All but that of standard output."""
        self._shown: list[Worker] = []
        self._former: dict[tuple[type, str, bool], Worker] = {}

    @property
    def _all(self) -> list[Worker]:
        return [*self.workers, *self._shown]

    def routes(self, settings: Settings) -> Routes:
        """It can fail, and changes nothing."""
        wanted = self.added | {s.name: s for s in settings.subscriptions}
        return [(subscription, receiver_for(subscription)) for subscription in wanted.values()]

    def arrange(self, settings: Settings, routes: Routes) -> None:
        """The configuration takes over an added subscription of the same name."""
        store, configured = self._store, {s.name for s in settings.subscriptions}
        if configured & self.added.keys():
            self._keep({name: s for name, s in self.added.items() if name not in configured})
        names = [outbox.STANDARD_OUTPUT, *(subscription.name for subscription, _ in routes)]
        for name, left in outbox.keep_readers(store, names, bool(settings.dead_letters)).items():
            log.warning(
                "The subscription %s is removed, with %d alerts that it had not read.", name, left
            )
        self._former = {self._key(worker): worker for worker in self._all}
        self.subscribers = {s.name: (s, self._subscriber(s, receiver)) for s, receiver in routes}
        self.workers[:] = [worker for _, worker in self.subscribers.values()]
        if settings.dead_letters:
            self.workers.append(DeadLetters(store, settings.dead_letters.kafka))
        shown = Subscriber(store, outbox.STANDARD_OUTPUT, Filters(), Display(self._show), bool)
        self._shown = [shown]

    def start(self) -> None:
        for worker in self._all:
            worker.start(self._former.pop(self._key(worker), None))

    def add(self, subscription: Subscription) -> Subscriber:
        name = subscription.name
        if name in self.subscribers:
            raise ConflictError(f"there is a subscription named `{name}` already")
        if len(self.added) >= _MOST_ADDED:
            raise ConflictError(f"the API makes at most {_MOST_ADDED} subscriptions")
        worker = self._subscriber(subscription, receiver_for(subscription))
        outbox.reset_reader(self._store, name, wanted=True)
        self._keep(self.added | {name: subscription})
        self.subscribers = self.subscribers | {name: (subscription, worker)}
        self.workers.append(worker)
        worker.start(None)
        log.info("The subscription %s is added.", name)
        return worker

    def remove(self, name: str) -> bool:
        """False if there is none of that name."""
        if name not in self.subscribers:
            return False
        worker = self.subscribers[name][1]
        if name not in self.added:
            raise ConflictError(f"`{name}` is in the configuration; remove it there")
        self._keep({other: s for other, s in self.added.items() if other != name})
        self.subscribers = {other: s for other, s in self.subscribers.items() if other != name}
        self.workers.remove(worker)
        worker.retire()
        outbox.reset_reader(self._store, name, wanted=False)
        log.info("The subscription %s is removed.", name)
        return True

    def check(self, wake: bool = False) -> None:
        """Raises the error of a worker that could not use the state."""
        for worker in self._all:
            if worker.failure:
                raise worker.failure
            if wake:
                worker.wake()

    def stop(self) -> None:
        for worker in self._all:
            worker.stop()

    def drain(self, pause: Callable[[], None]) -> None:
        self.check(wake=True)
        while any(worker.busy for worker in self._all):
            pause()
            time.sleep(_NAP)
        self.check()

    def close(self) -> None:
        deadline = time.time() + _LAST_DELIVERIES
        while time.time() < deadline and any(c.busy and not c.failing for c in self._all):
            time.sleep(_NAP)
        self.stop()
        for worker in self._all:
            worker.join(2.0)

    def _key(self, worker: Worker) -> tuple[type, str, bool]:
        return type(worker), worker.name, worker in self._shown

    def _subscriber(self, subscription: Subscription, receiver: Receiver) -> Subscriber:
        return Subscriber(self._store, subscription.name, subscription, receiver, self._caught_up)

    def _keep(self, added: dict[str, Subscription]) -> None:
        subscriptions.write(self._store.folder, added.values())
        self.added = added
