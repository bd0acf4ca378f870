"""`graphvigil compile`."""

import logging

import click
import networkx as nx

from graphvigil.api.functions import scan
from graphvigil.api.monitor import Monitor
from graphvigil.simulation import CALM, CYCLE, SETTINGS, Simulation
from graphvigil.stream.kafka import batches
from graphvigil.stream.service.warmup import KINDS, REHEARSALS, compiling_aside, rehearse_engine

log = logging.getLogger(__name__)


@click.command()
def command() -> None:
    """Compile the kernels of the service and of the commands now, as when building an image.

    Otherwise each command compiles what it needs, the first time that it needs it.
    """
    log.info("Compiling whatever is not compiled yet, which can take a minute or two.")
    logging.getLogger("graphvigil").setLevel(logging.WARNING)  # the input is made up
    with compiling_aside(REHEARSALS):
        batches.warm_up()
        _scans()
        rehearse_engine(KINDS)
        monitor, simulation = Monitor(SETTINGS), Simulation(0, 1.6e9)
        for number in range(CALM + CYCLE):
            monitor.feed(simulation.period(number)[0])
        for rehearsal in REHEARSALS.values():
            rehearsal()


def _scans() -> None:
    graph = nx.path_graph(30)
    for limit in (15, None):
        scan(graph, counts={n: n for n in graph}, baseline=10, max_size=limit, replicates=19)
