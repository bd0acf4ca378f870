"""Takes the state out of a core, and puts it into one whose settings may have changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphvigil.stream.alerts import Alert
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.incidents import Incidents
from graphvigil.stream.detectors.scan.detector import SavedScan
from graphvigil.stream.detectors.subgraph.detector import SavedSubgraph
from graphvigil.stream.detectors.subgraph.values import SavedFit
from graphvigil.stream.engine.engine import Engine, Memory
from graphvigil.stream.graph.derived import Traffic
from graphvigil.stream.graph.live import SavedGraph

_OF_THE_CORE = {"detectors", "graph", "grace", "horizon", "timezone"}


@dataclass
class Saved:
    """The names and types of its fields, and of all within them, are the stored format."""

    settings: dict[str, Any]
    """Those that the core reads, which hold no secret."""
    memory: Memory
    graph: SavedGraph
    fit: SavedFit | None
    traffic: Traffic | None
    subgraphs: dict[str, SavedSubgraph]
    scans: dict[str, SavedScan]


def recorded(settings: Settings) -> dict[str, Any]:
    unread = {"graph": {"nodes", "edges"}}
    return settings.model_dump(
        mode="json", include=_OF_THE_CORE, exclude=unread, exclude_unset=True
    )


def save(core: Engine) -> Saved:
    return Saved(
        recorded(core.settings),
        core.memory,
        core.graph.save(),
        core.values.save() if core.values else None,
        core.derived.traffic if core.derived else None,
        {detector.name: detector.save() for detector in core.subgraphs},
        {detector.name: detector.save() for detector in core.scans},
    )


def restore(core: Engine, saved: Saved) -> list[Alert]:
    """`core` must be new. A detector keeps whatever its new settings leave true, and the incidents
    of one that is gone resolve."""
    old, new = Settings.model_validate(saved.settings), core.settings
    before = {detector.name: detector for detector in old.detectors}
    core.memory = saved.memory
    core.graph.restore(saved.graph)
    derived = [set(s.graph.derived.attributes if s.graph.derived else ()) for s in (old, new)]
    core.graph.drop(derived[0] - derived[1])
    if core.derived and saved.traffic and old.graph.derived == new.graph.derived:
        core.derived.traffic = saved.traffic
    elif core.derived:
        core.derived.refresh(core.clock.reached - new.grace)
    scaled_alike = False
    if core.values:
        declared = (old.graph.attributes, old.graph.derived) == (
            new.graph.attributes,
            new.graph.derived,
        )
        scaled_alike = core.values.restore(saved.fit if declared else None)
    gone: dict[str, SavedSubgraph | SavedScan] = {**saved.subgraphs, **saved.scans}
    alerts = []
    time = core.clock.reached if np.isfinite(core.clock.reached) else core.clock.now
    for subgraph in core.subgraphs:
        if subgraph.name in saved.subgraphs and (was := before[subgraph.name].subgraph):
            alerts += subgraph.restore(saved.subgraphs[subgraph.name], was, scaled_alike, time)
            del gone[subgraph.name]
    for scan in core.scans:
        former = before[scan.name].scan if scan.name in saved.scans else None
        if former and scan.restore(saved.scans[scan.name], former):
            del gone[scan.name]
    for state in gone.values():
        for incidents in (state.incidents, state.health):
            core.memory.retired[incidents.detector, incidents.kind] = incidents.last_opened
            alerts += incidents.end_all(
                time, "Its detector was removed, or now watches something else."
            )
    for key, incidents in incidents_of(core).items():
        incidents.last_opened = core.memory.retired.pop(key, incidents.last_opened)
    return alerts


def incidents_of(core: Engine) -> dict[tuple[str, str], Incidents]:
    return {(i.detector, i.kind): i for d in core.detectors for i in (d.incidents, d.health)}
