"""Harms three services that share a state while events come, and holds them to a calm run."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import numpy as np

from graphvigil.simulation import CALM, CYCLE, SETTINGS, Simulation
from graphvigil.stream.settings.connections import Broker
from graphvigil.stream.sources.publish import publish
from graphvigil.stream.state.store import LEASE
from tests.support.crashes.faults import check_alerts, late_pair, stored
from tests.support.engines import placed
from tests.support.hook import Hook
from tests.support.programs.broker import ROOT, free_port
from tests.support.running import eventually, get, until_idle, write_config

_HASTY = [sys.executable, "-m", "tests.support.crashes.doomed", "never", "0"]
"""The command line, but with many small commits and checkpoints."""
_AUDIT = """CREATE TABLE audit (epoch BIGINT, member TEXT);
    CREATE FUNCTION audited() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO audit SELECT epoch, current_setting('application_name') FROM lease; RETURN NULL;
    END $$;
    CREATE TRIGGER audit AFTER INSERT ON journal EXECUTE FUNCTION audited()"""
"""Has the database note, for each commit, who made it and which epoch the lease then had."""


class Member:
    """One service in a process of its own."""

    def __init__(self, folder, settings, command=_HASTY):
        folder.mkdir()
        self._command = command
        address, self.log = f"127.0.0.1:{free_port()}", folder / "log"
        self.url, self._config = f"http://{address}", write_config(folder, http=address, **settings)
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._command, "run", self._config],
                cwd=ROOT,
                stdout=subprocess.DEVNULL,
                stderr=log,
            )

    def end(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait(60)

    def leads(self):
        """As a supervisor would, this starts again a service that met no database as it started."""
        if self.process.poll() is not None:
            assert "is away" in self.log.read_text().splitlines()[-1], self.log.read_text()
            self.start()
        return "graphvigil_leader 1" in get(f"{self.url}/metrics")[1]

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)


def leader_among(members):
    return eventually(lambda: next(filter(Member.leads, members), None), 300)


def soak(broker, postgres, folder, count, seed=0):
    """Do `count` faults, each after new events on three partitions. Return how often each kind was
    done."""
    draw, topic, simulation = random.Random(seed), broker.topic(3), Simulation(seed, 1.6e9)
    periods = np.array_split(np.arange(CALM + CYCLE * max(2, count // 5)), count + 1)
    kafka, state, done = {"bootstrap_servers": broker.address}, postgres.state(), Counter()
    settings = {"sources": [{"kafka": kafka | {"topics": [topic]}}], **SETTINGS}

    def feed(turn):
        events = [event for number in periods[turn] for event in simulation.period(int(number))[0]]
        late = [(events[-1].time, event) for event in late_pair(turn)]
        publish(Broker(**kafka), topic, [*placed(events), *late])

    feed(0)
    with Hook() as hook:
        shared = {"state": state, "subscriptions": [{"name": "hook", "webhook": hook.url}]}
        with ExitStack() as stack:
            members = [Member(folder / name, settings | shared) for name in "abc"]
            for member in members:
                stack.callback(member.end)
            leader_among(members)
            postgres.execute(_AUDIT, state)
            for turn in range(count):
                leader = leader_among(members)
                feed(turn + 1)
                time.sleep(0.5 * draw.random())
                fault = FAULTS[turn % len(FAULTS)]
                others = [member for member in members if member is not leader]
                fault(leader, draw.sample(others, 2), postgres)
                done[fault.__name__] += 1
            leader_among(members)
        until_idle(folder, **settings | shared)
    assert not any("Traceback" in member.log.read_text() for member in members)
    (folder / "calm").mkdir()
    expected = until_idle(folder / "calm", **settings)[1]
    assert stored(folder / "graphvigil.yaml") == stored(folder / "calm/graphvigil.yaml")
    rows = postgres.execute("SELECT data FROM alerts ORDER BY number", state)
    alerts = [json.loads(data) for (data,) in rows]
    assert sorted(alert["id"] for alert in alerts) == sorted({a["id"] for a in hook.taken})
    check_alerts(alerts, expected, count + 1)
    epochs = postgres.execute("SELECT count(DISTINCT member) FROM audit GROUP BY epoch", state)
    assert set(epochs) == {(1,)}
    return done | Counter({"epochs with commits": len(epochs), "alerts": len(alerts)})


def kill_the_leader(leader, standbys, postgres):
    leader.end()
    leader.start()


def stop_the_leader(leader, standbys, postgres):
    leader.end(signal.SIGTERM)
    leader.start()


def freeze_the_leader(leader, standbys, postgres):
    with leader.frozen():
        leader_among(standbys)


def freeze_a_standby(leader, standbys, postgres):
    with standbys[0].frozen():
        time.sleep(LEASE / 5)


def kill_a_standby(leader, standbys, postgres):
    standbys[0].end()
    standbys[0].start()


def cut_all_connections(leader, standbys, postgres):
    postgres.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'vigil'"
    )


def restart_the_database(leader, standbys, postgres):
    postgres.stop()
    postgres.start()


FAULTS = [
    freeze_the_leader,
    cut_all_connections,
    kill_the_leader,
    freeze_a_standby,
    restart_the_database,
    stop_the_leader,
    cut_all_connections,
    kill_a_standby,
]
