"""The settings of a search for clusters, and of a live scan."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator

from graphvigil.runtime.dates import WallTime, parse_time
from graphvigil.scanstats.apdl.model import Model, compile_model
from graphvigil.scanstats.clusters import MAX_SIZE
from graphvigil.scanstats.errors import ScanError
from graphvigil.scanstats.nodes import COORDINATES
from graphvigil.scanstats.statistics import STATISTICS
from graphvigil.scanstats.surveillance.baseline.model import Design
from graphvigil.scanstats.surveillance.control import FLOWS, Control
from graphvigil.stream.detectors.scan.calendar import rhythm_of
from graphvigil.stream.detectors.scan.population import PopulationTable
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import DAY, WEEK, Periods, format_time
from graphvigil.stream.settings.base import (
    Duration,
    Name,
    Optional,
    Section,
    Span,
    Zone,
    beside_file,
)

MAX_PARTS = 24
"""The most streams in one scan, and the most strata of a stream that it follows apart."""


def model_in(path: Path) -> Model:
    """The APDL program in a file."""
    try:
        return compile_model(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ScanError as error:
        raise InputError(str(error)) from None


def _model(given: object, info: pydantic.ValidationInfo) -> Model:
    if isinstance(given, dict) and given.keys() == {"text"}:
        return compile_model(str(given["text"]))
    return given if isinstance(given, Model) else model_in(beside_file(Path(str(given)), info))


def _statistic(name: str) -> str:
    if name not in STATISTICS:
        raise ValueError(f"choose one of {', '.join(STATISTICS)}")
    return name


class SearchSettings(Section):
    """The statistic and the limits of a search for clusters."""

    statistic: Annotated[str, AfterValidator(_statistic)] | None = None
    model: (
        Annotated[
            Model, PlainValidator(_model), PlainSerializer(lambda model: {"text": model.source})
        ]
        | None
    ) = None
    max_size: Annotated[Annotated[int, Field(ge=1, le=10**9)] | None, Optional] = MAX_SIZE
    max_radius: float | None = Field(None, gt=0, le=1e9)
    """In kilometres."""

    @cached_property
    def compiled(self) -> Model:
        """The APDL `model`, or else the model of the named `statistic`."""
        return self.model or Model.named(self.statistic or "poisson")

    @property
    def limit(self) -> int | None:
        """The most nodes in a cluster. A `model` has no limit unless one is stated."""
        return None if self.model and "max_size" not in self.model_fields_set else self.max_size

    @pydantic.model_validator(mode="after")
    def _one_score(self) -> Self:
        if self.model and self.statistic:
            raise ValueError("a model has its own statistic, so give only one of the two")
        return self


def _origin(value: object) -> float:
    if not abs(origin := parse_time(str(value))) < 3e10:
        raise ValueError("this is too far off; is it in milliseconds?")
    return origin


def _origin_text(origin: float) -> str:
    return format_time(origin).removesuffix("Z" * (type(origin) is WallTime))


def _population(given: object, info: pydantic.ValidationInfo) -> Path | PopulationTable:
    return (
        PopulationTable.read(given)
        if isinstance(given, dict)
        else beside_file(Path(str(given)), info)
    )


def _population_written(population: Path | PopulationTable) -> object:
    return population.as_written if isinstance(population, PopulationTable) else str(population)


class ScanSettings(SearchSettings):
    """A live scan: what it counts, in which periods, and how rarely it may alarm by chance."""

    stream: Name | None = None
    streams: Annotated[list[Name], Field(min_length=1, max_length=MAX_PARTS)] | None = None
    count: Literal["edges", "peers", "new-peers"] | None = None
    field: Name | None = None
    at: Literal["source", "target", "both"] = "both"
    period: Annotated[Span, Field(ge=0.1, le=366 * DAY)] = DAY
    origin: Annotated[float, PlainValidator(_origin), PlainSerializer(_origin_text)] | None = None
    timezone: Zone | None = None
    grace: Duration | None = None
    window: int | None = Field(None, ge=1, le=60)
    baseline: Literal["learnt", "population", "permutation"] = "learnt"
    population: (
        Annotated[
            Path | PopulationTable,
            PlainValidator(_population),
            PlainSerializer(_population_written),
        ]
        | None
    ) = None
    """A path, until the configuration's tables have been read."""
    recurrence: Span | None = None
    calibration: Literal["history", "monte-carlo"] = "history"
    replicates: int = Field(999, ge=19, le=10**5)
    hubs: Annotated[Annotated[int, Field(ge=1, le=10**9)] | Literal["auto"] | None, Optional] = (
        "auto"
    )

    @property
    def alpha(self) -> float:
        """The chance of a false alarm in one period."""
        return self.period / self.recurrence if self.recurrence else 0.01

    @property
    def adjusted(self) -> bool:
        """Whether the scan corrects counts for varying more than a Poisson law allows. It does so
        only with `calibration: history` and a statistic that compares counts with baselines; a
        model with its own distribution needs no correction."""
        return self.calibration == "history" and self.compiled.of_rates

    @cached_property
    def design(self) -> Design:
        """The form of the statistical model that these settings ask for."""
        control, window = FLOWS if self.count else Control(), self.window_lengths[-1]
        rhythm, relative = rhythm_of(self.period), self.compiled.relative
        return Design(control, rhythm, window, self.baseline, self.adjusted, relative)

    @property
    def needs_whole_graph(self) -> bool:
        """Whether the scan must keep every node of the graph, even those that have no counts and
        join no two nodes that do. A custom `model` or a population baseline needs that."""
        return bool(self.model) or self.baseline == "population"

    @property
    def of_peers(self) -> bool:
        """Whether the scan counts each node's distinct neighbours in a period (`peers` or
        `new-peers`), and not events."""
        return self.count in ("peers", "new-peers")

    @property
    def seeks_excess(self) -> bool:
        """Whether only counts above their baselines make a cluster."""
        likelihood = self.compiled.likelihood
        return self.compiled.of_rates and not (likelihood and likelihood.test.low < 0)

    @property
    def counted_streams(self) -> list[str]:
        """The streams whose counts it scans: none if it counts edges."""
        return self.streams or ([self.stream] if self.stream else [])

    @property
    def subject(self) -> str:
        """The name of what the scan counts, as its alerts give it."""
        return ", ".join(self.counted_streams) or self.field or str(self.count).replace("-", " ")

    @property
    def columns(self) -> frozenset[str]:
        """The names of the node attributes that the scan reads."""
        people = {"population"} if self.baseline == "population" else set()
        return self.compiled.columns | people | (COORDINATES if self.max_radius else set())

    @cached_property
    def window_lengths(self) -> list[int]:
        """The lengths, in periods, of the time windows that the scan searches: 1, 2, 4 and so on up
        to the longest, since windows of nearly the same length find the same clusters. The default
        longest is 32 only where learnt baselines stay sound for that long."""
        long = not self.count and self.adjusted and self.baseline == "learnt" and self.period >= DAY
        longest = (self.window or (32 if long else 7)) if self.compiled.of_rates else 1
        return [*(2**k for k in range(6) if 2**k < longest), longest]

    @property
    def periods(self) -> Periods:
        """The scan's periods. Weeks start on Monday unless there is an `origin`."""
        origin = 4 * DAY * (self.period % WEEK == 0) if self.origin is None else self.origin
        if self.timezone and self.origin is not None and type(origin) is not WallTime:
            origin = Periods(DAY, zone=self.timezone).on_the_wall(origin)
        return Periods(self.period, float(origin), self.timezone)

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        if self.alpha >= 1:
            raise ValueError("`recurrence` is a duration, and must be longer than `period`")
        if (self.field and self.count != "edges") or ("at" in given and not self.count):
            raise ValueError("`field` goes with `count: edges`, and `at` with any `count`")
        if self.population and (self.count or self.baseline == "permutation"):
            raise ValueError("`population` goes with a `stream`, and not with `permutation`")
        if "replicates" in given and self.calibration == "history":
            raise ValueError("`replicates` goes with `calibration: monte-carlo`")
        if (self.window or 1) > self.window_lengths[-1]:
            raise ValueError("only counts against their baselines add up over a `window`")
        if self.streams and (self.stream or self.count):
            raise ValueError("`streams` takes the place of `stream`, and does not go with `count`")
        if self.streams and len(set(self.streams)) < len(self.streams):
            raise ValueError("`streams` names a stream twice")
        if self.streams and not self.compiled.of_rates:
            raise ValueError("only counts against their baselines add up over `streams`")
        return self if self.streams else self._one_of("stream", "count")
