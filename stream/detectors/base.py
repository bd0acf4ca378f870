"""The interface between the engine and a detector. A new kind subclasses `Detector`, and is listed
in `registry.KINDS`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from graphvigil.runtime.progress import Progress
from graphvigil.stream.alerts import Alert
from graphvigil.stream.archive.archive import Archive
from graphvigil.stream.detectors.incidents import Incidents, Point
from graphvigil.stream.events.batch import Batch
from graphvigil.stream.events.times import DAY
from graphvigil.stream.graph.live import LiveGraph
from graphvigil.stream.records import Record
from graphvigil.stream.settings.base import Section
from graphvigil.stream.settings.graph import GraphSettings
from graphvigil.stream.settings.ignoring import NOBODY, Ignored

_Options = TypeVar("_Options", bound=Section)
_Record = TypeVar("_Record", bound=Record)

Finish = Callable[[], list[Alert]]
"""The last step of a job, run on the engine's thread. It publishes the job's results, and returns
its alerts."""
Job = Callable[[Progress], Finish]
"""A piece of a detector's work, which may run on another thread while events are applied.

It may read the graph's `ids`, but nothing else of it, and a view of the archive. It may touch
nothing that `observe`, `flush`, `status`, `measures` or `about` do, nor the published `incidents`
and `health`.
"""


class Clock(NamedTuple):
    """The input's progress in time, which is a detector's only sense of time."""

    reached: float
    """The event time up to which the partitions have been merged."""
    complete: float
    """The event time up to which every partition is known to have given all its events."""
    watermark: float
    """`reached`, less the grace time."""
    now: float
    """The wall clock when the events were taken, which is stored with them."""
    idle: bool = False
    """Whether the input has stopped for good, so that no work should be put off."""
    cause: float = -math.inf
    """The time of the input event that is moving the clock. `reached` comes up to it in steps."""


@dataclass(frozen=True)
class Setup(Generic[_Options]):
    """All of the configuration that one detector depends on."""

    name: str
    options: _Options
    graph: GraphSettings
    grace: float
    horizon: float
    shown: bool = False
    """Whether a console shows the detector's findings."""
    cluster: Executor | None = None
    """A Dask cluster to which the detector may send pure functions, if there is one."""
    ignore: Ignored = NOBODY
    """The nodes that the detector must not see."""
    archive: Archive = field(default_factory=Archive)
    """The accepted events. When `observe` is called, the archive ends with the last event passed to
    it."""


class Measure(NamedTuple):
    """One Prometheus sample of a detector."""

    name: str
    help: str
    value: float
    counter: bool = False
    labelled: bool = True
    """Whether the sample is labelled with the detector's name. If not, the metric is the highest
    value of any detector."""


class Detector(ABC, Generic[_Options, _Record]):
    """Watches the events and the live graph, and reports incidents.

    It takes in events quickly, in `observe`, and does anything slow in jobs, one at a time. What
    it finds may depend on the events and the clock, but not on where a batch of them ends. It may
    be made for a graph that is already there. tests/stream/detectors/test_conformance.py holds
    every kind to this.
    """

    kind: ClassVar[str]
    """The `kind` field of this detector's alerts."""
    stored_as: ClassVar[str]
    """The name of this kind of detector in the stored state. It can never change."""
    Options: ClassVar[type[Section]]
    """The class of this kind's section in the configuration."""
    Stored: ClassVar[type[Record]]
    """The class of the state that `record` returns."""
    timer: ClassVar[str] = "job"
    """The detector's jobs are timed by the histogram `graphvigil_<timer>_seconds`."""
    unit: ClassVar[str] = "steps"
    """The unit in which the detector's jobs report their progress."""
    patience: ClassVar[int] = 1
    """An incident resolves after so many rounds without a finding."""

    def __init__(self, setup: Setup[_Options], graph: LiveGraph) -> None:
        self.setup, self.name, self.settings, self.graph = setup, setup.name, setup.options, graph
        self.incidents = Incidents(self.name, self.kind, self.patience)
        self.health = Incidents(self.name, "health")
        """The detector's own problems. The engine stores these and `incidents`, and resolves them
        if the detector is removed."""
        self.due = math.inf
        """The event time at which the engine must next call `observe`, which must then move it
        on."""
        self.delay = 0.0
        """How long after an event, in event time, the detector may take to look at it."""
        self.streams: Collection[str] = ()
        """The streams whose counts the detector reads."""
        self.waiting_since = math.inf
        """The `Clock.now` at which the detector's oldest unfinished work fell due. It must be
        finite while there is any, since it also tells the driver that a `flush` has had an
        effect."""
        self.courses: dict[str, dict[float, Point]] = {}
        """By incident and period, the counts that jobs have added for the console's charts since
        the last commit."""
        self.refreshed: dict[str, Alert] = {}
        """By incident, its present state, if that has changed since then without an alert."""

    @property
    def position(self) -> int:
        """The archive position of the first event that the detector has yet to read. The archive
        keeps everything from there on."""
        return self.setup.archive.end

    @property
    def reach(self) -> float:
        """The seconds of past events that the archive should keep for this detector's windows."""
        return 0.0

    @property
    def last_event(self) -> float:
        """The time of the latest event of the sort that the detector reads."""
        return self.graph.changed_at

    def silent_from(self, clock: Clock) -> float:
        """Return the wall-clock time from which the detector's input counts as having stopped."""
        return self.last_event + DAY + self.delay

    @property
    def quiet_until(self) -> float:
        """The event time before which the detector has no work to do, unless a heartbeat or a late
        event comes."""
        return self.due if self.due < math.inf else -math.inf

    @classmethod
    def suits(cls, options: _Options) -> bool:
        """Return whether this kind of detector serves these options, where several kinds share one
        key of the configuration."""
        return True

    def refuse(self, events: Batch) -> None:
        """Mark as rejected the events of a batch that are invalid for this detector. No detector
        then sees them."""

    def preload(self, events: Batch) -> None:
        """Take in a batch of the starting graph, in which an event without a time has the time
        -inf."""

    def begin(self) -> None:
        """Prepare to watch, now that the whole starting graph has been loaded."""

    @abstractmethod
    def observe(self, events: Batch, clock: Clock) -> None:
        """Process the events that the graph has applied since the last call, and note the clock.
        Rejected and duplicate events have the op `NOTHING`.

        The engine calls this when the detector is `due`, at the end of each batch, and after a
        heartbeat, which is then the last of the events. While the detector's `position` lags behind
        the archive, it is also called before any job can start within a batch.
        """

    def disturbed_by(self, events: Batch) -> bool:
        """Return whether these events, which the graph is about to apply, would change a part of
        the graph's past that the detector has yet to look at."""
        return False

    def keep_past(self, events: Batch, clock: Clock) -> None:
        """Copy the part of the graph's past that these events are about to change. The detector
        has just observed all the events before them."""

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Have the detector schedule work on the events so far without waiting until it is due,
        because no more events are waiting or the input has `ended` for good."""

    @abstractmethod
    def next_job(self) -> Job | None:
        """Return the detector's next piece of work, if any. It is called only after the last has
        finished."""

    def review(self) -> None:
        """Ask the detector to check its open incidents against its findings at the next chance,
        because the engine has just reset the incidents to match the alerts that were sent."""

    def forget(self, before: float) -> float:
        """Let the detector free its data dated before the time `before`, though a late event may
        still come.

        Returns the time from which the graph must keep the internal numbers of removed nodes for
        the detector. A node with a count keeps its number until `before` anyway.
        """
        return math.inf

    def forget_removals(self, before: float) -> None:
        """Drop the removals that are dated up to this time, which were kept to cancel older events
        that arrive late."""

    def close(self) -> None:
        """Stop listening to the graph, because the detector is being removed."""

    @abstractmethod
    def record(self) -> _Record:
        """Return the detector's state, to be stored. It is called only between two jobs."""

    def begin_record(self) -> Callable[[], _Record]:
        """Start taking a snapshot of the detector's state, and return a function that waits for it.
        Detectors on a cluster can thus all start before any is waited for."""
        return self.record

    @abstractmethod
    def restore(self, record: _Record, former: Setup[_Options]) -> bool:
        """Load the saved state of a detector of this name, as far as it is still valid after any
        change from the `former` setup. Return False if that detector watched something else, so
        that its incidents cannot go on."""

    @abstractmethod
    def status(self) -> dict[str, Any]:
        """Return the detector's entry in the API's list: a `state` such as `watching`, and any
        facts of its own."""

    def details(self) -> dict[str, Any]:
        """Return the extra facts that the web console shows on this detector's page, beside its
        status. It is called only while no job of the detector runs, and must change nothing."""
        return {}

    def about(self, node: str) -> dict[str, Any] | None:
        """Return a node's recent counts for its page, or None if the detector counts nothing."""
        return None

    def why(self, node: str, time: float | None) -> dict[str, Any]:
        """Explain why a node has or has not raised an alert: return the detector's figures for the
        node, a summary, and the open incidents that include it. This runs in place of a job, and
        changes nothing."""
        own = [incident.name for incident in self.incidents.open if node in incident.nodes]
        answer = {"detector": self.name, "kind": self.kind, "incidents": own}
        answer |= self.explain(node, time)
        inside = f" It is in the open incident {', '.join(own)}." * bool(own)
        return answer | {"summary": f"{answer['summary']}{inside}"}

    def explain(self, node: str, time: float | None) -> dict[str, Any]:
        """Return a `summary` of what a node counted or scored, with any figures. A detector that
        keeps no past answers for the present, whatever the `time`."""
        return {"summary": "It keeps no figures by node."}

    def watchlist(self) -> list[dict[str, Any]]:
        """Return the detector's near misses: findings that are unusual but have raised no alert.
        This runs in place of a job."""
        return []

    def measures(self) -> Iterable[Measure]:
        """Return the detector's own Prometheus samples."""
        return ()
