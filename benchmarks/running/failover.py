"""What a state in PostgreSQL costs, and how soon a standby takes over."""

import json
import signal
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.crashes.failovers import Member, leader_among
from tests.support.hook import Hook
from tests.support.programs.broker import Broker
from tests.support.programs.postgres import Postgres
from tests.support.programs.topics import produce, source
from tests.support.running import COMMAND, eventually, get

_NODES, _EDGES = 1_000_000, 5_000_000
_RULE = {"template": "(a)-[:PROBE]->(b)", "alert": "any-match", "within": "1h"}


def takeover():
    """The seconds from a fault of the leader until a webhook has the alert of a new event from
    Kafka, with two services and a graph of 5 million edges."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((broker := Broker(folder).start()).stop)
        postgres, hook = stack.enter_context(closing(Postgres())), stack.enter_context(Hook())
        ends = np.random.default_rng(0).integers(_NODES, size=(2, _EDGES))
        pq.write_table(pa.table({"source": ends[0], "target": ends[1]}), folder / "edges.parquet")
        settings = {
            "state": (state := postgres.state()),
            "graph": {"edges": folder / "edges.parquet", "max_edges": 2 * _EDGES},
            "sources": source(broker, topic := broker.topic(1)),
            "detectors": [{"name": "probes", "subgraph": _RULE}],
            "subscriptions": [{"name": "hook", "webhook": hook.url}],
        }
        members = [Member(folder / name, settings, COMMAND) for name in "ab"]
        for member in members:
            stack.callback(member.end)

        def alerted(name):
            edge = {"op": "edge", "source": name, "target": "x", "type": "PROBE"}
            produce(broker, topic, [edge | {"time": time.time()}])
            eventually(lambda: name in json.dumps(hook.taken), 600)

        for turn, fault in enumerate((signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM) * 2):
            eventually(lambda: all(get(f"{m.url}/readyz")[0] == 200 for m in members), 900)
            alerted(f"before-{turn}")
            eventually(lambda: sum(map(Member.leads, members)) == 1)
            time.sleep(2)
            leader, started = leader_among(members), time.monotonic()
            leader.process.send_signal(fault)
            time.sleep(0.3)  # or a leader that is stopping would itself take the event
            alerted(f"after-{turn}")
            print(f"{fault.name}: {time.monotonic() - started:.1f} s", flush=True)
            if fault == signal.SIGSTOP:
                leader.process.send_signal(signal.SIGCONT)
                eventually(
                    lambda m=leader: "graphvigil_leader 0" in get(f"{m.url}/metrics")[1], 900
                )
            else:
                leader.process.wait()
                leader.start()
        alerted("last")
        status = Path(f"/proc/{leader_among(members).process.pid}/status").read_text()
        size = postgres.execute("SELECT pg_database_size('vigil')", state)[0][0]
        print(
            f"A service: {int(status.split('VmHWM:')[1].split()[0]) / 1000:,.0f} MB at the peak. "
            f"The database: {size / 1e6:,.0f} MB"
        )
