"""Episodes: the incidents of all detectors that belong to one attack or outbreak."""

import time
from collections import defaultdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query

from graphvigil.stream.alerts import Severity
from graphvigil.stream.events.times import format_time
from graphvigil.stream.state.triage import episodes, incidents, notes, silences
from graphvigil.stream.state.triage.notes import Remark
from graphvigil.stream.web.access import Calling, needs
from graphvigil.stream.web.context import Context, Served
from graphvigil.stream.web.incidents import (
    Acknowledgement,
    Author,
    IsOpen,
    NewNote,
    common_filters,
    listed,
)
from graphvigil.stream.web.schemas import (
    MAX_NUMBER,
    DrawnNode,
    Incident,
    Limit,
    Note,
    PastNotice,
    Shape,
    problems,
)

router = APIRouter(prefix="/episodes", tags=["episodes"])

_DRAWN_NODES, _DRAWN_EDGES = 400, 3000


class Episode(Shape):
    """An episode, as it is listed."""

    episode: str
    number: int
    """The `number` of the episode's first incident."""
    status: Literal["firing", "resolved"]
    severity: Severity
    """The highest severity of the episode's incidents."""
    tags: list[str]
    detectors: list[str]
    kinds: list[str]
    incident_count: int
    open_count: int
    opened: str
    time: str
    """The time of the episode's last alert."""
    lead: str
    """The first of the most severe incidents, which gives `summary`, `nodes` and `timezone`."""
    summary: str
    nodes: list[str]
    """The first 20 nodes of the lead incident."""
    timezone: str
    acknowledged: str | None
    """When the last of the episode's incidents was acknowledged, if all are."""
    silenced_until: str | None
    """If all the open incidents are silenced, when the first of them will no longer be."""


class Episodes(Shape):
    """A page of episodes."""

    episodes: list[Episode]
    next: int | None
    """The `offset` of the next page, if there is one."""
    firing: int
    """How many open episodes fit the filters, whatever `open` and `offset` say."""


class TimelineEntry(PastNotice):
    """An alert in its episode's timeline."""

    incident: str
    detector: str
    severity: Severity = "warning"


class SeenNode(DrawnNode):
    """A node in an episode's picture."""

    detectors: list[str]
    """The detectors that had the node `inside` their own pictures."""


class EpisodePicture(Shape):
    """The pictures of an episode's incidents, laid over each other."""

    nodes: list[SeenNode]
    edges: list[list[str]]


class WholeEpisode(Episode):
    """An episode, with its incidents and all that has happened to them."""

    incidents: list[Incident]
    """Up to 200, the open and the severe ones first."""
    timeline: list[TimelineEntry]
    """The last 200 alerts, the newest first."""
    notes: list[Note]
    """Notes and actions on the episode and on its incidents, the newest first."""
    picture: EpisodePicture | None


_WITH_BODY: dict[str, Any] = {"response_model": WholeEpisode, "responses": problems(400, 404, 413)}
_BARE: dict[str, Any] = {"response_model": WholeEpisode, "responses": problems(404)}


@router.get("", response_model=Episodes, openapi_extra=needs("read"))
def list_episodes(
    context: Served,
    wanted: Annotated[dict[str, Any], Depends(common_filters)],
    is_open: IsOpen = None,
    order: episodes.Order = "rank",
    offset: Annotated[int, Query(ge=0, le=MAX_NUMBER)] = 0,
    limit: Limit = 50,
) -> Any:
    """List episodes by page. By `rank`, the open ones come first, then the more severe, then those
    on which more detectors agree, and then the newer."""
    with context.store.snapshot():
        found = episodes.page(context.store, order, offset, limit + 1, is_open=is_open, **wanted)
        return {
            "episodes": _completed(context, found[:limit]),
            "next": offset + limit if len(found) > limit else None,
            "firing": episodes.count_open(context.store, **wanted),
        }


@router.get("/{episode}", **_BARE, openapi_extra=needs("read"))
def get_episode(context: Served, episode: str) -> Any:
    """Get one episode, or the one into which it has merged."""
    with (store := context.store).snapshot():
        name = episodes.current(store, episode)
        (entry,) = _completed(context, episodes.page(store, "newest", 0, 1, episode=name))
        entry |= incidents.of_episode(store, name)
        entry["incidents"] = listed(context, entry["incidents"])
    pictures = [(i["detector"], entry["pictures"][i["incident"]]) for i in entry["incidents"]]
    return entry | {"picture": _overlaid([pair for pair in pictures if pair[1]])}


@router.put("/{episode}/acknowledgement", **_WITH_BODY, openapi_extra=needs("triage"))
def acknowledge_episode(
    context: Served, caller: Calling, episode: str, body: Acknowledgement | None = None
) -> Any:
    """Mark all of an episode's incidents as seen, and any later one that is no more severe."""
    notes.acknowledge_episode(context.store, episode, (body or Acknowledgement()).remark(caller))
    return get_episode(context, episode)


@router.delete("/{episode}/acknowledgement", **_BARE, openapi_extra=needs("triage"))
def withdraw_episode_acknowledgement(
    context: Served, caller: Calling, episode: str, author: Author = ""
) -> Any:
    """Take back the acknowledgements of all of an episode's incidents."""
    notes.unacknowledge_episode(context.store, episode, Remark(caller.author(author)))
    return get_episode(context, episode)


@router.post("/{episode}/notes", status_code=201, **_WITH_BODY, openapi_extra=needs("triage"))
def add_episode_note(context: Served, caller: Calling, episode: str, body: NewNote) -> Any:
    """Add a note to an episode. It is kept with the lead incident."""
    notes.add_to_episode(context.store, episode, body.remark(caller))
    return get_episode(context, episode)


def _completed(context: Context, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add two fields to the API's description of each episode, a group of related incidents: its
    `timezone`, and `silenced_until`, the time until which all its open incidents are silenced."""
    active, ends = silences.active(context.store, time.time()), defaultdict[str, list[float]](list)
    names = [entry["episode"] for entry in entries if active and entry["open_count"]]
    for name, detector, tags, nodes in incidents.open_in(context.store, names):
        ends[name].append(silences.until(active, detector, tags, nodes) or 0.0)
    for entry in entries:
        end = min(ends[entry["episode"]], default=0.0)
        entry["silenced_until"] = format_time(end) if end else None
        entry["timezone"] = context.zone(entry["detector"])
    return entries


def _overlaid(pictures: list[tuple[str, dict[str, Any]]]) -> dict[str, Any] | None:
    """Merge the graph drawings (nodes and edges) of several detectors into one. If that is too
    large, keep the nodes that the most detectors flagged."""
    nodes, seen_by = dict[str, dict[str, Any]](), defaultdict[str, dict[str, None]](dict)
    for detector, picture in pictures:
        for node in picture["nodes"]:
            known = nodes.get(name := node["id"], {})
            newer = node | known if seen_by[name] or not node["inside"] else known | node
            nodes[name] = newer | {"attrs": node.get("attrs", {}) | known.get("attrs", {})}
            seen_by[name] |= {detector: None} if node["inside"] else {}
    kept = dict.fromkeys(sorted(nodes, key=lambda name: -len(seen_by[name]))[:_DRAWN_NODES])
    pairs = {(min(pair), max(pair)) for _, picture in pictures for pair in picture["edges"]}
    drawn = {
        "nodes": [nodes[name] | {"detectors": list(seen_by[name])} for name in kept],
        "edges": sorted(pair for pair in pairs if kept.keys() >= set(pair))[:_DRAWN_EDGES],
    }
    return drawn if pictures else None
