"""The shapes of the API's answers."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, ConfigDict

from graphvigil.stream.alerts import Severity, Status
from graphvigil.stream.state.triage.notes import Action, Verdict

Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to give.")]
MAX_NUMBER = 2**53
_PROBLEMS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The token lacks the `x-role`, or the request needs a token and the service has none.",
    404: "There is no such thing.",
    409: "The present state forbids it.",
    413: "The body is too large.",
    422: "A parameter or the body is wrong. Nothing was changed.",
    429: "Too much is waiting; try again later.",
    503: "The service is starting or busy, or cannot use its state; try again.",
}


class Shape(BaseModel):
    """A part of the API, whose docstrings go into the OpenAPI document."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Shape):
    """Why a request failed."""

    detail: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Build a FastAPI route's `responses` entries that document these HTTP error statuses."""
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


class Series(Shape):
    """Observed and expected counts by period."""

    periods: list[str]
    """The start of each period."""
    observed: list[float]
    expected: list[float]


class Facts(Shape):
    """A node's name, label, place and attributes."""

    id: str
    name: str | None = None
    label: str | None = None
    attrs: dict[str, float | str] = {}
    at: list[float] | None = None
    """The node's x and y, or with `degrees` its longitude and latitude."""
    degrees: bool = False
    degree: int


class DrawnNode(Facts):
    """A node in a picture."""

    inside: bool
    """Whether the node is part of the picture's subject, and not only near it."""
    observed: float | None = None
    expected: float | None = None


class Picture(Shape):
    """A small part of the graph, for drawing."""

    nodes: list[DrawnNode]
    edges: list[list[str]]
    series: Series | None = None


class Notice(Shape):
    """The fields that every alert has."""

    id: str
    status: Status
    time: str
    score: float
    summary: str


class Alert(Notice):
    """An alert, as subscribers get it."""

    incident: str
    detector: str
    kind: str
    nodes: list[str]
    evidence: dict[str, Any]
    raised: str | None = None
    """When the alert could first be known, by the wall clock. Only an alert from before an upgrade
    may lack it, and the next two."""
    episode: str | None = None
    severity: Severity | None = None
    tags: list[str] = []
    description: str | None = None
    runbook: str | None = None
    merged_episodes: list[str] = []
    """The episodes that have become a part of this alert's episode."""
    backfill: bool = False


class Incident(Shape):
    """An incident, as it is listed."""

    number: int
    """The incident's place in the order of opening."""
    incident: str
    detector: str
    kind: str
    status: Status
    opened: str
    time: str
    """The time of the incident's last alert."""
    score: float
    summary: str
    node_count: int
    nodes: list[str]
    acknowledged: str | None
    """When the incident was acknowledged, by the wall clock."""
    note: str | None
    """The last note that came with the incident's acknowledgement."""
    verdict: Verdict | None
    merged_into: str | None
    """The incident that this one became a part of, if that is why it resolved."""
    episode: str
    severity: Severity
    tags: list[str]
    description: str | None
    runbook: str | None
    silenced_until: str | None
    """For an open incident, when the last of the silences that now cover it ends."""
    timezone: str
    """The time zone of the incident's detector. The times here are in UTC all the same."""


class PastNotice(Notice):
    """An alert in its incident's history."""

    merged_into: str | None
    at: str
    """When the alert was raised, by the wall clock."""


class Note(Shape):
    """Something that a person has said of an incident, or done to it."""

    number: int
    incident: str
    at: str
    """When the note was made, by the wall clock."""
    action: Action
    author: str
    note: str
    verdict: Verdict | None
    """The verdict that the action `verdict` gave. Without one, the action took the last verdict
    back."""


class Course(Shape):
    """A cluster's observed and expected counts by period."""

    periods: list[str]
    """The start of each period."""
    observed: list[float | None]
    """The count of each period, or null for a period that is missing."""
    expected: list[float]
    raised: list[bool]
    """For each period, whether it lies between the cluster's beginning and the last period in which
    it stood out."""
    total_observed: float
    total_expected: float
    ratio: float | None
    """`total_observed`, `total_expected` and their `ratio` are over the `raised` periods."""
    node_count: int
    """The number of nodes that the cluster has ever had. The counts are of all of them."""


class WholeIncident(Incident):
    """An incident, with its evidence and all that has happened to it."""

    evidence: dict[str, Any]
    """The evidence of the incident's last alert before it resolved. The same goes for `summary`,
    `score`, `nodes` and `picture`."""
    picture: Picture | None
    history: list[PastNotice]
    """The incident's last 100 alerts, the newest first."""
    notes: list[Note]
    """Notes and actions on the incident and on any that merged into it, the newest first."""
    course: Course | None
    """A cluster's counts, from before it began up to the last period that has closed."""
    absorbed: list[str]
    """The incidents that merged into this one."""


class Histogram(Shape):
    """How many scores lie between each two edges."""

    edges: list[float]
    counts: list[int]


class Window(Shape):
    """A scan's recent scores, for one length of window."""

    length: int
    periods: list[str]
    scores: list[float]
    """The best score of each recent period outside the open incidents, allowing for
    overdispersion."""
    thresholds: list[float | None]
    histogram: Histogram


class WarmUp(Shape):
    """How many of the periods that a scan needs it has had."""

    done: int
    of: int


class Detector(Shape):
    """A detector's status. A kind of detector may add keys of its own."""

    model_config = ConfigDict(extra="allow")
    name: str
    kind: str
    """The kind of the detector's alerts, such as `subgraph` or `cluster`."""
    method: str | None
    """`rule`, `outlier` or `scan`."""
    state: str
    """`watching`, `warming-up` or `stopped`."""
    condition: str
    """The detector's state, unless that cannot be relied on: then one of its `problems`, or
    `silent` if its events have stopped, or `waiting` if none has come yet."""
    last_event: str | None
    """The latest time of an event that the detector reads."""
    timezone: str
    severity: Severity
    tags: list[str]
    description: str | None
    runbook: str | None
    verdicts: dict[Verdict, int]
    """The number of the detector's incidents that have each verdict."""
    lag: float
    """The age in seconds of the oldest input that the detector has not dealt with."""
    open: int
    """The number of the detector's open incidents."""
    problems: list[str]
    """The problems of the detector's open health incidents, and the service's problems that keep
    events from it."""
    template: str | None = None
    matches: int | None = None
    threshold: float | None = None
    shared_nodes: list[str] | None = None
    """The nodes that are linked to so much of the graph that they are left out of the scores."""
    subject: str | None = None
    statistic: str | None = None
    period: str | None = None
    recurrence: str | None = None
    warm_up: WarmUp | None = None


class WholeDetector(Detector):
    """A detector's status, with the details that its page in the console shows."""

    attributes: dict[Literal["used", "left_out"], dict[str, str]] | None = None
    histogram: Histogram | None = None
    windows: list[Window] | None = None
    rule: str | None = None
    """A rule's settings other than its template, in words."""
    settings: dict[str, Any] | None = None
    """A rule's keys as the configuration spells them, from which a trial can start."""


class Occurrence(Shape):
    """One edge event."""

    source: str
    target: str
    time: str | None
    type: str | None
    key: str | None = None
    attrs: dict[str, int | float | str]


class Match(Shape):
    """A set of nodes on which the template occurs."""

    nodes: list[str]
    score: float
    outlier: bool
    weights: dict[str, float]
    sampled: bool
    roles: dict[str, str] | None = None
    edges: list[Occurrence] | None = None
    """The match's edge events. Only a rule's matches have this field and the one before, and they
    all have the score 0."""


class Matches(Shape):
    """A detector's top matches."""

    detector: str
    match_count: int
    matches: list[Match]
    unscored: int = 0
    """The number of other matches that might belong among the top ones, but that there was no time
    to score."""


class Counts(Series):
    """One scan's recent counts at a node."""

    detector: str
    timezone: str
    unclosed: dict[str, float]
    """The counts so far, by the start of each period that is still open."""


class Node(Facts):
    """A node as it is now."""

    neighbourhood: Picture
    counts: list[Counts]
