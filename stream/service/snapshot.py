"""Takes the snapshots that the metrics and the API read."""

import time

from graphvigil.stream.engine.engine import Engine
from graphvigil.stream.service.health import ServiceHealth, limits_of
from graphvigil.stream.settings.alerts import AlertSettings
from graphvigil.stream.snapshot import DetectorView, Snapshot

_MEASURE_EVERY = 0.25


def snapshot_of(engine: Engine, health: ServiceHealth, last: Snapshot | None) -> Snapshot:
    """Take a snapshot of the engine. The graph's size is reused from the `last` one if that is
    recent."""
    detectors, graph, now = {}, engine.graph, time.monotonic()
    keys = AlertSettings.model_fields
    given = {d.name: {key: getattr(d, key) for key in keys} for d in engine.settings.detectors}
    for detector in engine.detectors:
        own = (problem.split()[0] for i in detector.health.open for problem in i.nodes)
        problems = [*own, *health.problems(detector.name)]
        shown = sorted([*problems, *health.starving(detector)])
        status = given[detector.name] | {
            "name": detector.name,
            "kind": detector.kind,
            "open": len(detector.incidents),
        }
        detectors[detector.name] = DetectorView(
            status | {"problems": shown} | detector.status(),
            list(detector.measures()),
            {detector.kind: len(detector.incidents), "health": len(problems)},
            health.waiting_since(detector),
            detector.last_event,
            detector.silent_from(engine.clock),
        )
    if last and now < last.measured_at + _MEASURE_EVERY:
        size = last.nodes, last.edges, last.measured_at
    else:
        size = int(graph.present().sum()), int(graph.edges.adjacency.degrees.sum()) // 2, now
    watermark = engine.clock.complete - engine.settings.grace
    outcomes, sources = dict(engine.admission.outcomes), health.feeds.conditions()
    limits, archive = limits_of(engine), engine.archive.view
    return Snapshot(detectors, outcomes, sources, limits, archive, watermark, *size)
