"""Each feature through each interface that users call, on an input and on one ten times as large.

The inputs are random, and nothing else uses them: payments in which a few accounts are hubs, and a
line list of cases on a square map.
"""

import json
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import graphvigil
from benchmarks.common import peak_megabytes, timed
from tests.support.programs.broker import Broker
from tests.support.running import COMMAND, eventually, service, write_config
from tests.support.web import Api

_PAYMENTS, _ACCOUNTS, _CASES, _DISTRICTS = 20_000, 4_000, 10_000, 64
_START, _DAY = pd.Timestamp("2022-01-03"), 86400
_RING = "(a)-[p*3..4]->(a) where p.amount > 500"
_FAN_IN = {"template": "(a)-[p]->(b)", "within": "1d", "group_by": ["b"]}
_FAN_IN["having"] = "count(distinct a) >= 3 and sum(p.amount) > 5000"
_RULES = [
    {"name": "ring", "subgraph": {"template": _RING, "alert": "any-match", "within": "7d"}},
    {"name": "fan-in", "subgraph": _FAN_IN | {"alert": "any-match"}},
]
_OUTLIERS = {"name": "odd", "subgraph": {"template": "triangle", "every": "7d"}}
_VOLUME = {"name": "volume", "scan": {"count": "edges", "period": "1d"}}
_OUTBREAK = {"name": "outbreak", "scan": {"stream": "cases", "period": "1w"}}
_MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(list(resource.getrusage(resource.RUSAGE_CHILDREN)))"""
"""A command's peak memory starts at that of its parent, so a small process starts it."""


def _write_payments(folder, size, random):
    """Ninety days, in which the largest hub is paid about a fiftieth of all payments."""
    count, accounts = size * _PAYMENTS, size * _ACCOUNTS
    ids = np.char.add("acct-", np.arange(accounts).astype(str))
    payees = (accounts * random.random(count) ** 2.5).astype(int)
    payers = (payees + random.integers(1, accounts, count)) % accounts
    seconds = np.sort(random.integers(90 * _DAY, size=count))
    columns = {"time": _START + pd.to_timedelta(seconds, "s"), "source": ids[payers]}
    columns |= {"target": ids[payees], "amount": random.lognormal(5, 1.2, count).round(2)}
    pd.DataFrame(columns).to_csv(folder / "payments.csv", index=False)
    attributes = {name: random.random(accounts).round(3) for name in ("age", "income", "risk")}
    pd.DataFrame({"id": ids, **attributes}).to_csv(folder / "accounts.csv", index=False)


def _write_cases(folder, size, random):
    """Two years in three age groups. `earlier.csv` lacks the last week."""
    count, districts = size * _CASES, size * _DISTRICTS
    ids, side = np.char.add("D", np.arange(districts).astype(str)), round(districts**0.5)
    y, x = np.divmod(np.arange(districts), side)
    pd.DataFrame({"id": ids, "x": x, "y": y}).to_csv(folder / "districts.csv", index=False)
    days = np.sort(random.integers(728, size=count))
    columns = {"case_id": np.char.add("C", np.arange(count).astype(str))}
    columns |= {"node": random.choice(ids, count), "onset": _START + pd.to_timedelta(days, "D")}
    cases = pd.DataFrame(columns | {"age": random.choice(["young", "adult", "old"], count)})
    cases.to_csv(folder / "cases.csv", index=False)
    cases[days < 721].to_csv(folder / "earlier.csv", index=False)


def _config(folder, name, **settings):
    (folder / name).mkdir()
    return write_config(folder / name, **settings)


def _command(folder, *arguments):
    """The CPU seconds and the peak megabytes of a command, from start to exit."""
    measuring = [sys.executable, "-c", _MEASURE, *COMMAND, *arguments]
    done = subprocess.run(measuring, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    usage = resource.struct_rusage(json.loads(done.stdout))
    return usage.ru_utime + usage.ru_stime, peak_megabytes(usage)


def _commands(folder):
    run = partial(_command, folder)
    graph = {"nodes": folder / "districts.csv", "near_neighbours": True}
    rules = _config(folder, "rules", detectors=_RULES)
    outliers = _config(folder, "odd", detectors=[_OUTLIERS])
    flows = _config(folder, "flows", detectors=[_VOLUME])
    weekly = _config(folder, "weekly", detectors=[_OUTBREAK], graph=graph, strata=["age"])
    ring = f"--template={_RING}", "--within=7d", "--all", "--format=json"
    accounts = "--nodes=accounts.csv", "--edges=payments.csv", "--template=triangle"
    study = "scan", "--counts=cases.csv", "--nodes=districts.csv", "--strata=age"
    yield "check", run("check", rules)
    yield "init on payments", run("init", "payments.csv", "accounts.csv", "--output=a.yaml")
    yield "init on cases", run("init", "cases.csv", "districts.csv", "--strata=age")
    yield "match", run("match", "--edges=payments.csv", *ring, "--report=match.html")
    yield "score", run("score", *accounts, "--report=score.html")
    yield "scan", run(*study, "--report=scan.html")
    yield "scan --over-time", run(*study, "--over-time", "--period=3mo", "--replicates=99")
    yield "replay of rules", run("replay", rules, "payments.csv", "--report=rules.html")
    yield "replay of outliers", run("replay", outliers, "accounts.csv", "payments.csv")
    yield "replay of flows", run("replay", flows, "payments.csv")
    yield "replay of cases", run("replay", weekly, "cases.csv", "--report=cases.html")
    yield "backtest", run("backtest", weekly, "cases.csv", "--trials=2", "--recurrence=2y")
    yield "load of cases", run("load", weekly, "earlier.csv")
    yield "load of a week more", run("load", weekly, "cases.csv")
    yield "why", run("why", weekly, "--node=D7")
    yield "load of payments", run("load", rules, "payments.csv")
    yield "match --config", run("match", f"--config={rules}", *ring)
    yield "backup", run("backup", rules, "copy")
    yield "restore", run("restore", _config(folder, "restored", detectors=_RULES), "copy")


def _call(function, *arguments, **options):
    with timed() as spent:
        function(*arguments, **options)
    return spent.cpu, None


def _python(folder):
    payments, accounts, cases, districts = (
        pd.read_csv(folder / f"{name}.csv")
        for name in ("payments", "accounts", "cases", "districts")
    )
    graph = {"nodes": accounts, "edges": payments}
    yield "match()", _call(graphvigil.match, edges=payments, template=_RING, within="7d")
    yield "score()", _call(graphvigil.score, **graph, template="triangle", top=20)
    yield "scan()", _call(graphvigil.scan, nodes=districts, counts=cases.drop(columns="age"))
    monitor = graphvigil.Monitor({"detectors": _RULES})
    yield "Monitor.feed of a frame", _call(monitor.feed, payments)
    monitor, events = graphvigil.Monitor({"detectors": _RULES}), _events(folder)
    yield "Monitor.feed of events", _call(monitor.feed, events[:-500])
    last = events[-500:]
    yield "Monitor.feed of 500 more, singly", _call(lambda: [*map(monitor.feed, last)])


def _events(folder):
    rows = pd.read_csv(folder / "payments.csv").to_dict("records")
    return [{"op": "edge", "attrs": {"amount": row.pop("amount")}, **row} for row in rows]


def _served(running, work):
    """The CPU seconds that a service spends on some work, and its megabytes after it."""
    process = psutil.Process(running.process.pid)
    before = sum(process.cpu_times()[:4])
    work()
    return sum(process.cpu_times()[:4]) - before, process.memory_info().rss / 1e6


def _caught_up(running, events):
    eventually(lambda: running.metric("events_total", kind="edge") == events, 600)
    eventually(lambda: not running.metric("detector_lag_seconds"), 600)


def _http(folder):
    (folder / "http").mkdir()
    events, hub = _events(folder), "acct-0"
    with service(folder / "http", detectors=[*_RULES, _VOLUME]) as running:
        api = Api(f"http://{running.address}")

        def post():
            for start in range(0, len(events), 5000):
                api.post(events[start : start + 5000])
            _caught_up(running, len(events))

        yield "POST /events", _served(running, post)
        (episode, *_), (incident, *_) = (
            api.get(name, limit=1)[name] for name in ("episodes", "incidents")
        )
        for path in (
            *("episodes", f"episodes/{episode['episode']}"),
            *("incidents", f"incidents/{incident['incident']}", "incidents.csv"),
            *("detectors", "watchlist", "nodes?q=ct-7", f"why?node={hub}"),
            *(f"node?id={hub}&hops=3", f"neighbours?id={hub}", f"edges?id={hub}"),
        ):
            ask = partial(api.session.get, f"{api.url}/api/v1/{path}")
            name = path.partition("?")[0].replace(episode["episode"], "…")
            name = name.replace(incident["incident"], "…")
            yield f"GET /{name}", _served(running, lambda ask=ask: ask().raise_for_status())
        trial = {"detector": "ring", "rule": {"within": "3d"}}
        trying = partial(api, "POST", "trials", json=trial)
        yield "POST /trials", _served(running, trying)


def _kafka(folder):
    broker = Broker(Path(tempfile.mkdtemp(dir=folder))).start()
    try:
        source = {"kafka": {"bootstrap_servers": broker.address, "topics": [broker.topic(3)]}}
        config = _config(folder, "kafka", detectors=_RULES, sources=[source])
        yield "send", _command(folder, "send", config, "payments.csv")
        yield "run from Kafka", _command(folder, "run", config, "--exit-when-idle")
    finally:
        broker.stop()


def interfaces():
    """CPU seconds and megabytes at both sizes. A command's include starting, as `check` shows."""
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(size)) for size in (1, 10)]
        for folder in folders:
            folder.mkdir()
            _write_payments(folder, int(folder.name), np.random.default_rng(1))
            _write_cases(folder, int(folder.name), np.random.default_rng(2))
        for interface in (_commands, _python, _http, _kafka):
            for (name, small), (_, large) in zip(*map(interface, folders), strict=True):
                memory = f"; {small[1]:.0f} and {large[1]:.0f} MB" if small[1] else ""
                print(f"{name}: {small[0]:.2f} and {large[0]:.2f} s{memory}", flush=True)
