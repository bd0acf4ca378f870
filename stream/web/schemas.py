"""The shapes of the API's answers."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, ConfigDict

from graphvigil.stream.alerts import Status

Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to give.")]
MAX_NUMBER = 2**53
_PROBLEMS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The request is not allowed from there, or without a token.",
    404: "There is no such thing.",
    409: "The present state forbids it.",
    413: "The body is too large.",
    422: "A parameter or the body is wrong. Nothing was changed.",
    429: "Too much is waiting; try again later.",
    503: "The service is starting or busy, or cannot use its state; try again.",
}


class Shape(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Shape):
    detail: str


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _PROBLEMS[status]} for status in statuses}


class Series(Shape):
    periods: list[str]
    """When each began."""
    observed: list[float]
    expected: list[float]


class Facts(Shape):
    id: str
    name: str | None = None
    label: str | None = None
    attrs: dict[str, float | str] = {}
    at: list[float] | None = None
    """Its x and y, or with `degrees` its longitude and latitude."""
    degrees: bool = False
    degree: int


class DrawnNode(Facts):
    inside: bool
    """Whether it is what the picture is of, or only nearby."""
    observed: float | None = None
    expected: float | None = None


class Picture(Shape):
    nodes: list[DrawnNode]
    edges: list[list[str]]
    series: Series | None = None


class Notice(Shape):
    id: str
    status: Status
    time: str
    score: float
    summary: str


class Alert(Notice):
    incident: str
    detector: str
    kind: str
    nodes: list[str]
    evidence: dict[str, Any]
    backfill: bool = False


class Incident(Shape):
    number: int
    """Its place in the order of opening."""
    incident: str
    detector: str
    kind: str
    status: Status
    opened: str
    time: str
    """Of its last alert."""
    score: float
    summary: str
    node_count: int
    nodes: list[str]
    acknowledged: str | None
    """When, by the wall clock."""
    note: str | None


class PastNotice(Notice):
    merged_into: str | None


class WholeIncident(Incident):
    evidence: dict[str, Any]
    """Like `summary`, `score`, `nodes` and `picture`, as of the last alert before it resolved."""
    picture: Picture | None
    history: list[PastNotice]
    """Its last 100 alerts, the newest first."""


class Histogram(Shape):
    edges: list[float]
    counts: list[int]


class Window(Shape):
    length: int
    periods: list[str]
    scores: list[float]
    """The best outside the open incidents, allowing for overdispersion."""
    thresholds: list[float | None]
    histogram: Histogram


class WarmUp(Shape):
    done: int
    of: int


class Detector(Shape):
    """A kind of detector may have further keys of its own."""

    model_config = ConfigDict(extra="allow")
    name: str
    kind: str
    """That of its alerts, such as `subgraph` or `cluster`."""
    state: str
    """`watching`, `warming-up` or `stopped`."""
    lag: float
    """The age in seconds of the oldest input that it has not dealt with."""
    open: int
    """Its open incidents."""
    problems: list[str]
    """Of its open health incidents."""
    template: str | None = None
    matches: int | None = None
    threshold: float | None = None
    shared_nodes: list[str] | None = None
    """Those that are linked to so much of the graph that they are left out of the scores."""
    subject: str | None = None
    statistic: str | None = None
    period: str | None = None
    recurrence: str | None = None
    warm_up: WarmUp | None = None


class WholeDetector(Detector):
    attributes: dict[Literal["used", "left_out"], dict[str, str]] | None = None
    histogram: Histogram | None = None
    windows: list[Window] | None = None
    rule: str | None = None
    """What a rule asks beside its template."""


class Occurrence(Shape):
    source: str
    target: str
    time: str | None
    type: str | None
    key: str | None = None
    attrs: dict[str, int | float | str]


class Match(Shape):
    nodes: list[str]
    score: float
    outlier: bool
    weights: dict[str, float]
    sampled: bool
    roles: dict[str, str] | None = None
    edges: list[Occurrence] | None = None
    """These two are a rule's, whose matches all have the score 0."""


class Matches(Shape):
    detector: str
    match_count: int
    matches: list[Match]
    unscored: int = 0
    """How many others might be among them, for which there was no time."""


class Counts(Series):
    detector: str
    unclosed: dict[str, float]
    """The counts so far, by the start of each period that is still open."""


class Node(Facts):
    neighbourhood: Picture
    counts: list[Counts]
