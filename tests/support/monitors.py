"""A `Monitor` with one detector, named `d`, and short ways to feed it and read its alerts."""

from graphvigil import Monitor
from tests.support.engines import engine_of


def fired(alerts):
    return sorted(alert["nodes"][0][:-1] for alert in alerts if alert["status"] == "firing")


def scan_monitor(graph=None, grace=10, **scan):
    detector = {"name": "d", "scan": {"stream": "cases", **scan}}
    return Monitor({"grace": grace, "graph": graph or {}, "detectors": [detector]})


def replayed(monitor, events):
    return monitor.feed(events) + monitor.finish()


def subgraph_monitor(graph=None, **subgraph):
    detector = {"name": "d", "subgraph": {"template": "triangle", **subgraph}}
    return Monitor({"graph": graph or {}, "detectors": [detector]})


def detector_of(monitor):
    return engine_of(monitor).detectors["d"]


def after(monitor, *events):
    return monitor.feed(events) + monitor.tick()


def statuses(alerts):
    return [alert["status"] for alert in alerts]
