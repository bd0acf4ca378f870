"""Applies files of events to an engine: a configuration's starting graph and history, and the input
of a replay."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from graphvigil.files.inputs import Inputs
from graphvigil.files.starting import starting_batches
from graphvigil.stream.driver import Driver
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.sources.batches import BatchSource
from graphvigil.stream.sources.partitions.usage import Usage
from graphvigil.terminal import bar


def feed(driver: Driver, inputs: Inputs, between: Callable[[], None], *, named: bool) -> Usage:
    """Apply the events of some files, merged by time, and return the counts of used and unused
    ones. `between` is called after each batch. See `Input.batches` for `named`."""
    inputs.compare_with_graph(driver.engine.graph.numbers)
    driver.follow([source := inputs.source(time.time(), named=named)])
    with closing(bar("Reading", "events", total=inputs.total)) as shown:
        while driver.read() or not source.ended:
            shown.update(driver.turn(source.now))
            inputs.reject_all(driver.pending.rejected)
            driver.pending.rejected = []
            between()
    inputs.sum_up()
    return Usage().update(*(partition.take_usage() for partition in source.partitions))


def start(driver: Driver, between: Callable[[], None] = lambda: None) -> None:
    """Load a configuration's starting graph into the engine, and then apply its `history` files."""
    settings = driver.engine.settings
    batches = starting_batches(settings)
    driver.engine.start_from(_paced(batches, between), time.time())
    if settings.history:
        feed(driver, Inputs(settings.history, settings), between, named=True)


def replay(driver: Driver, inputs: Inputs, between: Callable[[], None]) -> Usage:
    """Load the starting graph, apply some files, and close the last periods. Returns the counts of
    the files' used and unused records."""
    start(driver, between)
    # Only another input can repeat a line, so one alone needs no event ids.
    named = len(inputs.each) + len(driver.engine.settings.history) > 1
    usage = feed(driver, inputs, between, named=named)
    (source,) = driver.sources
    assert isinstance(source, BatchSource)
    driver.finish(source.now)
    between()
    return usage


def _paced(batches: Iterable[Batch], between: Callable[[], None]) -> Iterator[Batch]:
    for batch in batches:
        between()
        yield batch
