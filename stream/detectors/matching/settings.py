"""The settings of a subgraph detector."""

from dataclasses import replace
from typing import Literal, Self

import pydantic
from pydantic import Field

from graphvigil.scoring.outliers.lp.neighbourhoods import MAX_NEIGHBOURHOOD
from graphvigil.scoring.patterns.templates import MAX_NODES, Link, Template
from graphvigil.stream.detectors.matching.templates import RuleSettings, TemplateSettings
from graphvigil.stream.events.times import format_duration
from graphvigil.stream.settings.base import Span
from graphvigil.stream.settings.ignoring import Ignored

_OF_RULES = ("within", "in_order", "group_by", "having", "not_followed_by", "not_preceded_by")


class ScoreSettings(TemplateSettings):
    """A template whose matches are scored as outliers, and the settings of that score."""

    c: float = Field(100.0, gt=0)
    deviations: float = Field(3.0, ge=0)
    max_neighbourhood: int = Field(MAX_NEIGHBOURHOOD, ge=10, le=5000)

    @property
    def scored(self) -> bool:
        """Whether the matches are to be scored."""
        return True

    @property
    def size(self) -> int:
        """The number of nodes in a match."""
        return self.template.size + sum(link.hops.start - 1 for link in self.template.links)

    def on_the_simple_graph(self, ignore: Ignored) -> Self:
        """Return a copy of these settings for the outlier scorer's own matcher, which sees only
        undirected, untyped edges. Its template excludes the nodes in `ignore`.

        A template that needs more than such edges is replaced by one of the same size that matches
        nothing, and a `Narrowing` supplies the matches.
        """
        roles = tuple(self.rule(ignore).roles[:-1])
        template = replace(self.template, roles=roles)
        if not template.plain:
            path = tuple(Link(node - 1, node) for node in range(1, self.size))
            template = Template(
                (frozenset([0.0]),) * self.size, path, frozenset(), {}, template.text
            )
        return self.model_copy(update={"template": template})

    @pydantic.model_validator(mode="after")
    def _scorable(self) -> Self:
        if self.scored and any(len(link.hops) > 1 for link in self.template.links):
            raise ValueError(
                "a path that is scored has one length, as in *3; a range needs `alert: any-match`"
            )
        if self.scored and any(k.left == k.right and 1 in k.hops for k in self.template.links):
            raise ValueError(
                "scores pass over an edge from a node to itself; use `alert: any-match`"
            )
        if self.scored and self.size > MAX_NODES:
            raise ValueError(f"a match that is scored has {MAX_NODES} nodes at most")
        return self


class SubgraphSettings(RuleSettings, ScoreSettings):
    """The settings of a subgraph detector: the template that it keeps matching, how often it
    checks, and whether every match alerts or only the outliers."""

    every: Span = 10.0
    threshold: float | None = None
    alert: Literal["outliers", "any-match"] = "outliers"

    @property
    def scored(self) -> bool:
        """Whether matches are scored so that only outliers alert. If not, every match alerts."""
        return self.alert == "outliers"

    def rule_in_words(self) -> str:
        """Describe the rule's window, groups and absences for people, such as "within 1h, by a"."""
        parts = [
            self.within and f"within {format_duration(self.within)}",
            self.in_order and "in order",
            self.group_by and f"by {', '.join(self.group_by)}",
            self.having and f"having {self.having}",
        ]
        for word, absent in (
            ("followed", self.not_followed_by),
            ("preceded", self.not_preceded_by),
        ):
            if absent:
                parts.append(
                    f"not {word} by {absent.template} within {format_duration(absent.within)}"
                )
        return ", ".join(str(part) for part in parts if part)

    @pydantic.model_validator(mode="after")
    def _fit_for_a_stream(self) -> Self:
        if self.scored and (given := [key for key in _OF_RULES if getattr(self, key)]):
            raise ValueError(f"`{given[0]}` goes with `alert: any-match`")
        if self.having and self.within is None:
            raise ValueError("`having` needs `within`, the time over which matches add up")
        return self
