"""Short ways to write a rule, its events, and what it then says."""

from graphvigil import Monitor
from graphvigil.files.config import checked
from graphvigil.stream.config import Settings

T, HOUR, DAY = 1_600_000_000, 3600, 86400


def config(ignore=(), graph=None, **options):
    detector = {"name": "rule", "subgraph": {"alert": "any-match", **options}, "ignore": ignore}
    return {"detectors": [detector], "graph": graph or {}}


def edge(ends, after, amount=None, **more):
    source, target = ends
    facts = {"type": "PAYS", "attrs": {"amount": amount}} if amount else {}
    return {"op": "edge", "time": T + after, "source": source, "target": target, **facts, **more}


def node(name, after=0, **facts):
    return {"op": "node", "time": T + after, "id": name, **facts}


def later(after):
    return [{"op": "heartbeat", "time": T + after + step} for step in (0, 1)]


def story(alerts, kind="subgraph"):
    return [(a["status"], "".join(a["nodes"])) for a in alerts if a["kind"] == kind]


def problems(alerts):
    return [(a["status"], a["summary"]) for a in alerts if a["kind"] == "health"]


def run(events, **options):
    monitor = Monitor(config(**options))
    return monitor.feed(events) + monitor.finish()


def reconfigured(monitor, **options):
    monitor._driver.configure(checked(Settings, config(**options)), None)
    return monitor.tick()
