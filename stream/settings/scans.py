"""Scans."""

from pathlib import Path
from typing import Annotated, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from scanstats.apdl.model import Model, compile_model
from scanstats.clusters import MAX_SIZE
from scanstats.errors import ScanError
from scanstats.statistics import STATISTICS
from stream.errors import InputError
from stream.settings.base import Duration, Name, Optional, Section, Span, beside_file
from stream.times import DAY, WEEK, Periods, parse_time


def model_in(path: Path) -> Model:
    try:
        return compile_model(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ScanError as error:
        raise InputError(str(error)) from None


def _model(given: object, info: pydantic.ValidationInfo) -> Model:
    return given if isinstance(given, Model) else model_in(beside_file(Path(str(given)), info))


def _statistic(name: str) -> str:
    if name not in STATISTICS:
        raise ValueError(f"choose one of {', '.join(STATISTICS)}")
    return name


class SearchSettings(Section):
    """What to look for."""

    statistic: Annotated[str, AfterValidator(_statistic)] | None = None
    model: Annotated[Model, PlainValidator(_model)] | None = None
    max_size: Annotated[Annotated[int, Field(ge=1)] | None, Optional] = MAX_SIZE

    @property
    def compiled(self) -> Model:
        return self.model or Model.named(self.statistic or "poisson")

    @property
    def limit(self) -> int | None:
        """A program has no size limit unless one is stated."""
        return None if self.model and "max_size" not in self.model_fields_set else self.max_size

    @pydantic.model_validator(mode="after")
    def _one_score(self) -> Self:
        if self.model and self.statistic:
            raise ValueError("a model has its own statistic, so give only one of the two")
        return self


class OneScan(SearchSettings):
    """The options of `graphvigil scan` and `graphvigil.scan`."""

    baseline: float | None = Field(None, gt=0, le=1e12)
    exact: bool = False
    time_limit: Span = 60.0
    replicates: int = Field(999, ge=0, le=10**6)
    seed: int = Field(0, ge=0)
    top: int = Field(5, ge=1)


class ScanSettings(SearchSettings):
    stream: Name
    period: Annotated[Span, Field(ge=0.1)] = DAY
    origin: Annotated[float, BeforeValidator(lambda value: parse_time(str(value)))] | None = None
    grace: Duration | None = None
    recurrence: Span | None = None

    @property
    def alpha(self) -> float:
        """The chance of a false alarm in one period."""
        return self.period / self.recurrence if self.recurrence else 0.01

    @property
    def periods(self) -> Periods:
        monday = 4 * DAY if self.period % WEEK == 0 else 0.0
        return Periods(self.period, monday if self.origin is None else self.origin)

    @pydantic.model_validator(mode="after")
    def _rarer_than_always(self) -> Self:
        if self.alpha >= 1:
            raise ValueError("`recurrence` is a duration, and must be longer than `period`")
        return self
