"""Opens what a configuration connects the service to: its sources, receivers and Dask cluster."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from graphvigil.stream.config import Settings
from graphvigil.stream.delivery.dispatch import Dispatch, Routes
from graphvigil.stream.service.dask import DaskExecutor
from graphvigil.stream.sources import loaded, posted
from graphvigil.stream.sources.base import Source
from graphvigil.stream.sources.opening import open_sources
from graphvigil.stream.state import inbox
from graphvigil.stream.state.commit import stored_positions
from graphvigil.stream.state.memory import open_memory
from graphvigil.stream.state.requests import PendingLoad
from graphvigil.stream.state.store import (
    Store,
)


@dataclass(frozen=True)
class Connections:
    """The open sources and receivers of one configuration."""

    sources: list[Source]
    routes: Routes
    stack: ExitStack
    loads: loaded.LoadedSource | None = None
    """The one of the `sources` that reads what `graphvigil load` has stored."""


def connect(
    settings: Settings,
    store: Store,
    dispatch: Dispatch,
    *,
    reached: Callable[[], float],
    busy: Callable[[], bool],
    between: Callable[[], None],
    accept_gaps: bool,
) -> Connections:
    """Open a configuration's sources and receivers, without changing the service or the state.

    `reached` returns the engine's event time, and `busy` whether a detector has work left.
    `between` is called after each source has opened, and may raise to stop.
    """
    Settings.model_validate(settings.recorded())  # as the next start will read it
    routes, positions = dispatch.routes(settings), stored_positions(store)
    with ExitStack() as stack:
        sources, memory = list[Source](), open_memory(store)
        for source in open_sources(settings, positions, memory, reached, accept_gaps):
            sources.append(stack.enter_context(closing(source)))
            between()
        stored = lambda: stored_positions(store).get(loaded.KEY)  # noqa: E731
        loads = loaded.LoadedSource(settings, PendingLoad(store), memory, stored, busy)
        sources.append(loads)
        requests, last = partial(inbox.requests, store), positions.get(posted.KEY)
        api = posted.PostedSource(requests, last, settings, sources, reached)
        return Connections([*sources, api], routes, stack.pop_all(), loads)


class Clusters:
    """The service's connections to Dask clusters. It has two while a reload changes the address."""

    def __init__(self) -> None:
        self._by_address: dict[str, DaskExecutor] = {}

    def of(self, settings: Settings) -> DaskExecutor | None:
        """Return the cluster that a configuration names, if any, connecting to it at first use."""
        if not (address := settings.compute.dask):
            return None
        if address not in self._by_address:
            self._by_address[address] = DaskExecutor(address)
        return self._by_address[address]

    def close(self, but: str | None = None) -> None:
        """Disconnect from every cluster `but` the one at some address."""
        for address in self._by_address.keys() - {but}:
            self._by_address.pop(address).shutdown()
