"""The settings of a one-off scan."""

from functools import cached_property
from typing import Annotated, Self

import pydantic
from pydantic import Field

from graphvigil.scanstats.apdl.model import Model
from graphvigil.stream.detectors.scan.settings import SearchSettings
from graphvigil.stream.settings.base import Span


class OneScan(SearchSettings):
    """The options of `graphvigil scan` and `graphvigil.scan`."""

    baseline: float | None = Field(None, gt=0, le=1e12)
    exact: bool = False
    time_limit: Span = 60.0
    replicates: int = Field(999, ge=0, le=10**6)
    seed: int = Field(0, ge=0)
    top: int = Field(5, ge=1)
    over_time: bool = False
    period: Annotated[Span, Field(ge=1)] | None = None
    max_duration: Span | None = None
    prospective: bool = False
    permutation: bool = False

    @cached_property
    def compiled(self) -> Model:
        """The model to scan with. By default `poisson`, or `kulldorff` for permutation, as in
        SaTScan."""
        usual = "kulldorff" if self.permutation else "poisson"
        return self.model or Model.named(self.statistic or usual)

    @property
    def with_controls(self) -> Model:
        """The model to scan cases and controls with, which by default is `kulldorff`."""
        return self.model or Model.named(self.statistic or "kulldorff")

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("period", "max_duration", "prospective", "permutation"):
            if getattr(self, key) and not self.over_time:
                raise ValueError(f"--{key.replace('_', '-')} goes with --over-time")
        if self.permutation and self.baseline:
            raise ValueError("--permutation and --baseline both say what is expected; give one")
        return self
