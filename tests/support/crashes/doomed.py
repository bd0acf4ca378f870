"""`python -m tests.support.crashes.doomed STEP NTH ARGUMENT...` runs the command line, and has
the system kill it just after that step of a commit or a delivery has been taken for the NTH
time."""

import itertools
import os
import signal
import sys

from graphvigil.cli import main
from graphvigil.stream.delivery.subscriber import Subscriber
from graphvigil.stream.detectors.rule.late.backfill import Backfill
from graphvigil.stream.kafka import batches
from graphvigil.stream.service import jobs, loop
from graphvigil.stream.sources import kafka
from graphvigil.stream.sources.partitions.memory import Memory
from graphvigil.stream.state import checkpoint, commit, memory, outbox, rejects

STEPS = {
    "journal": (commit.Committer, "_store_engine"),
    "checkpoint": (checkpoint.Draft, "adopt"),
    "incidents": (commit.Committer, "_store_incidents"),
    "alerts": (outbox, "add"),
    "rejected": (rejects, "add"),
    "positions": (commit.Committer, "_store_positions"),
    "committed": (loop.Loop, "commit"),
    "job": (jobs.BackgroundJobs, "start"),
    "backfill": (Backfill, "advance"),
    "delivered": (Subscriber, "_send"),
}
OF_ROWS = {"rows-stored": (memory, "add"), "rows-committed": (Memory, "release")}
"""Steps that only Debezium's records lead to."""


def _doom(step, nth):
    owner, name = (STEPS | OF_ROWS)[step]
    original, calls = getattr(owner, name), itertools.count(1)

    def doomed(*arguments, **options):
        result = original(*arguments, **options)
        if next(calls) == nth:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, doomed)


if __name__ == "__main__":
    # Many small commits and checkpoints, so that a short stream has all kinds.
    loop._COMMIT_EVERY, loop._LEAST_DEBT, loop._DEBT_TIMES = 0.02, 0.1, 3
    batches._RUN, kafka._DECODE_FOR = 100, 0.0
    if sys.argv[1] in STEPS | OF_ROWS:
        _doom(sys.argv[1], int(sys.argv[2]))
    main(sys.argv[3:])
