"""What the engine asks of a detector. A new kind subclasses it, and is listed in `KINDS`."""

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
"""The end of a job, on the engine's thread. It publishes the results, and gives the alerts."""
Job = Callable[[Progress], Finish]
"""A piece of a detector's work, which may run on another thread while events are applied.

It may read the graph's `ids`, but nothing else of it, and a view of the archive. It may touch
nothing that `observe`, `flush`, `status`, `measures` or `about` do, nor the published `incidents`
and `health`.
"""


class Clock(NamedTuple):
    """How far the input has come. A detector has no other sense of time."""

    reached: float
    """The event time that merging has come to."""
    complete: float
    """The event time that every partition has vouched for."""
    watermark: float
    """`reached`, less the grace time."""
    now: float
    """The wall clock when the events were taken, which is stored with them."""
    idle: bool = False
    """Whether the input has stopped for good, so that no work should be put off."""
    cause: float = -math.inf
    """The time of the input that is moving the clock, which `reached` comes to in steps."""


@dataclass(frozen=True)
class Setup(Generic[_Options]):
    """All of the configuration that one detector depends on."""

    name: str
    options: _Options
    graph: GraphSettings
    grace: float
    horizon: float
    shown: bool = False
    """Whether a console shows what it finds."""
    cluster: Executor | None = None
    """Where pure functions may be sent to run."""
    ignore: Ignored = NOBODY
    """The nodes that it must not see."""
    archive: Archive = field(default_factory=Archive)
    """The accepted events. When `observe` is called, it ends with the last of those shown."""


class Measure(NamedTuple):
    """One Prometheus sample of a detector."""

    name: str
    help: str
    value: float
    counter: bool = False
    labelled: bool = True
    """If not, the highest value of any detector is given."""


class Detector(ABC, Generic[_Options, _Record]):
    """Watches the events and the live graph, and reports incidents.

    It takes in events quickly, in `observe`, and does anything slow in jobs, one at a time. What
    it finds may depend on the events and the clock, but not on where a batch of them ends. It may
    be made for a graph that is already there. tests/stream/detectors/test_conformance.py holds
    every kind to this.
    """

    kind: ClassVar[str]
    """The `kind` of its alerts."""
    stored_as: ClassVar[str]
    """Its name in the state, which can never change."""
    Options: ClassVar[type[Section]]
    """The section of the configuration under its key."""
    Stored: ClassVar[type[Record]]
    """What `record` gives."""
    timer: ClassVar[str] = "job"
    """Its jobs are timed by the histogram `graphvigil_<timer>_seconds`."""
    unit: ClassVar[str] = "steps"
    """What its jobs count their progress in."""
    patience: ClassVar[int] = 1
    """An incident resolves after so many rounds without a finding."""

    def __init__(self, setup: Setup[_Options], graph: LiveGraph) -> None:
        self.setup, self.name, self.settings, self.graph = setup, setup.name, setup.options, graph
        self.incidents = Incidents(self.name, self.kind, self.patience)
        self.health = Incidents(self.name, "health")
        """The engine stores these two, and resolves them if the detector is removed."""
        self.due = math.inf
        """`observe` is called when the clock has `reached` this, and must then move it on."""
        self.delay = 0.0
        """How long after an event, in event time, it may take to look at it."""
        self.streams: Collection[str] = ()
        """The streams whose counts it reads."""
        self.waiting_since = math.inf
        """`Clock.now` when its oldest unfinished work fell due. It must be finite while there is
        any, since it also tells the driver that a `flush` has had an effect."""
        self.courses: dict[str, dict[float, Point]] = {}
        """If it is shown, what its jobs have added to incidents' courses since the last commit."""

    @property
    def position(self) -> int:
        """The first event of the archive that it has yet to read. The archive keeps it."""
        return self.setup.archive.end

    @property
    def reach(self) -> float:
        """How much of the past, in event time, the archive should keep for its windows."""
        return 0.0

    @property
    def last_event(self) -> float:
        """The latest time of an event that it reads."""
        return self.graph.changed_at

    def silent_from(self, clock: Clock) -> float:
        """The time on the wall from which its feed has to be taken for stopped."""
        return self.last_event + DAY + self.delay

    @property
    def quiet_until(self) -> float:
        """Before the clock reaches this, no timely event but a heartbeat gives it a job."""
        return self.due if self.due < math.inf else -math.inf

    @classmethod
    def suits(cls, options: _Options) -> bool:
        """Whether this kind serves these options, where several kinds share one key."""
        return True

    def refuse(self, events: Batch) -> None:
        """Mark the events that it cannot take, which are then set aside for every detector."""

    def preload(self, events: Batch) -> None:
        """See a batch of the starting graph, in which an untimed fact has the time -inf."""

    def begin(self) -> None:
        """The starting graph is whole."""

    @abstractmethod
    def observe(self, events: Batch, clock: Clock) -> None:
        """Take in the events since the last call, which the graph has applied. Those that were
        refused or are repeats have the op `NOTHING`.

        It is called when the detector is `due`, at the end of each batch, and after a heartbeat,
        which is then the last of the events. While its `position` lags, it is also called before
        any job can start within a batch.
        """

    def flush(self, clock: Clock, *, ended: bool) -> None:
        """Nothing more is waiting, or the input has `ended` for good: look at what has come."""

    @abstractmethod
    def next_job(self) -> Job | None:
        """Its next piece of work, if any. The last one has finished."""

    def review(self) -> None:
        """Its incidents have been set to what subscribers were told; hold them to the facts."""

    def forget(self, before: float) -> float:
        """What is dated before this time may leave memory, though a late event may still come.
        Returns the time from which it still needs the numbers of the nodes that events have named,
        though those may have gone. A node with a count keeps its number until `before` anyway."""
        return math.inf

    def forget_removals(self, before: float) -> None:
        """The removals that are dated up to this time need outrank no older event any more."""

    def close(self) -> None:
        """It is removed: stop listening to the graph."""

    @abstractmethod
    def record(self) -> _Record:
        """Its state, between two jobs."""

    @abstractmethod
    def restore(self, record: _Record, former: Setup[_Options]) -> bool:
        """Take over what is still true of the state of a namesake, whose setup may have differed.
        Returns False if it watched something else, so that its incidents cannot go on."""

    @abstractmethod
    def status(self) -> dict[str, Any]:
        """What the API lists of it: a `state` such as `watching`, and any facts of its own."""

    def details(self) -> dict[str, Any]:
        """What its own page shows beside the status. It runs as a job does, and changes nothing."""
        return {}

    def about(self, node: str) -> dict[str, Any] | None:
        """Its recent counts at a node, if it counts."""
        return None

    def measures(self) -> Iterable[Measure]:
        """Its own metrics."""
        return ()
