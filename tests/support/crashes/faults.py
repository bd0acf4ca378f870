"""Kills a service again and again while events come, and holds it to an undisturbed run."""

import json
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing

import numpy as np

from graphvigil.files.config import load_settings
from graphvigil.simulation import CALM, CYCLE, SETTINGS, Simulation
from graphvigil.stream.events.schema import Edge
from graphvigil.stream.settings.connections import Broker
from graphvigil.stream.sources.publish import publish
from graphvigil.stream.state.recovery import recover
from graphvigil.stream.state.store import open_store
from tests.support.crashes.doomed import STEPS
from tests.support.engines import counts_held, placed
from tests.support.hook import Hook
from tests.support.programs.broker import ROOT
from tests.support.running import cli, eventually, lines, until_idle

_RULE = "login-then-copy"


def stored(config):
    """The graph, the counts and the scores of a state."""
    settings = load_settings(config)
    with closing(open_store(settings.state, owner=True)) as store:
        engine = recover(store, None).engine
    graph = engine.graph
    edges = {
        (*sorted((graph.ids[int(u)], graph.ids[int(v)])), t)
        for u, v, _, t in graph.edges.additions()
    }
    attributes = {
        n: {name: graph.given(name, number) for name in graph.attributes}
        for n, number in graph.numbers.items()
    }
    counts = counts_held(engine.detectors["login-burst"])
    scores = {
        tuple(m["nodes"]): round(m["score"], 7)
        for m in engine.detectors.subgraph(None).ranking()["matches"]
    }
    return edges, attributes, counts, scores


def soak(broker, folder, kills, seed=0, restart_broker=None, state="state"):
    """Returns how many kills came at each step."""
    draw, topic, simulation = random.Random(seed), broker.topic(3), Simulation(seed, 1.6e9)
    periods = np.array_split(np.arange(CALM + CYCLE * max(2, kills // 5)), kills)
    kafka = {"bootstrap_servers": broker.address}
    settings = {"sources": [{"kafka": kafka | {"topics": [topic]}}], **SETTINGS}
    config, hook, steps = folder / "graphvigil.yaml", Hook(), Counter()
    hooked = {"subscriptions": [{"name": "hook", "webhook": hook.url}], **settings}
    hooked["state"] = str(state)
    config.write_text(json.dumps({"http": "none", **hooked}))
    with ExitStack() as receiver:
        for kill, numbers in enumerate(periods):
            events = [event for number in numbers for event in simulation.period(int(number))[0]]
            place = events[-1].time
            odd = [(place, event) for event in (Edge("far", "ahead", time=9e9), *late_pair(kill))]
            publish(Broker(**kafka), topic, [*placed(events), *odd])
            if kill % 4 == 3:
                receiver.close()
            elif kill % 4 == 0:
                receiver.enter_context(hook)
            step = [*STEPS, "any time", "any time"][kill % (len(STEPS) + 2)]
            nth = draw.randint(1, 1 if step in ("checkpoint", "delivered") else 3)
            restart = restart_broker if kill % 50 == 8 else None
            steps[_run_until_killed(config, step, nth, draw.random(), restart)] += 1
        receiver.close()
        with hook:
            until_idle(folder, **hooked)
    (folder / "calm").mkdir()
    expected = until_idle(folder / "calm", **settings)[1]
    assert stored(config) == stored(folder / "calm/graphvigil.yaml")
    offsets = [(e["partition"], e["offset"]) for e in lines(cli("rejected", config).stdout)]
    assert len(offsets) == len(set(offsets)) == kills
    check_alerts(hook.taken, expected, kills)
    return steps


def late_pair(number):
    """A login and the copy that followed it, days late and the wrong way round."""
    began, host = 1.6e9 - 86400 * (number + 1), f"late-{number}"
    copy = Edge(host, "stash", time=began + 5, type="COPY", attrs={"bytes": 3e9})
    return copy, Edge("intruder", host, time=began, type="LOGIN")


def _run_until_killed(config, step, nth, share, meanwhile):
    """A step that does not come in time is replaced by a kill from outside."""
    command = [sys.executable, "-m", "tests.support.crashes.doomed", step, str(nth), "run", config]
    log = config.with_name("log")
    with log.open("w") as errors:
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=errors)
    try:
        eventually(lambda: "Running" in log.read_text() or process.poll())
        if meanwhile:
            meanwhile()
        deadline = time.time() + (4 if step in STEPS else 0.8 * share)
        eventually(lambda: process.poll() or time.time() > deadline)
        reached = process.poll()
    finally:
        process.kill()
    assert process.wait() == -9, log.read_text()
    assert "Traceback" not in log.read_text()
    return step if reached else "any time"


def check_episodes(alerts):
    """No restart moves an incident to another episode: only a merge that an alert tells of."""
    joined = {}
    for alert in alerts:
        merged = alert.get("merged_episodes", ())
        joined |= {name: alert["episode"] for name, episode in joined.items() if episode in merged}
        assert joined.setdefault(alert["incident"], alert["episode"]) == alert["episode"]


def check_alerts(delivered, expected, kills):
    once = {}
    for alert in delivered:
        assert once.setdefault(alert["id"], alert) == alert
    # Being killed does put a detector behind, and it says so by the wall clock.
    behind = {a["incident"] for a in once.values() if "behind its input" in a["summary"]}
    told = [alert for alert in once.values() if alert["incident"] not in behind]
    # Outliers depend on when ticks fall, and a cluster may share an episode with them.
    timed = {"raised": None, "episode": None, "merged_episodes": None}
    check_episodes(told)
    clusters = [
        [a | timed for a in alerts if a["kind"] != "subgraph"] for alerts in (told, expected)
    ]
    assert clusters[0] == clusters[1] != []
    matches = [
        sorted(a["nodes"] for a in alerts if (a["detector"], a["status"]) == (_RULE, "firing"))
        for alerts in (told, expected)
    ]
    assert matches[0] == matches[1]
    assert sum("intruder" in nodes for nodes in matches[0]) == kills < len(matches[0])
    stories = defaultdict(list)
    for alert in once.values():
        if alert["kind"] == "subgraph":
            stories[alert["incident"]].append(alert["status"])
    assert stories
    for story in stories.values():
        assert (story[0], set(story[1:-1]) <= {"updated"}, story[-1]) == (
            "firing",
            True,
            "resolved",
        )
