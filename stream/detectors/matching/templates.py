"""The settings that say what a template matches, and how a rule gathers its matches."""

from dataclasses import replace
from typing import Annotated, Any, Self
from unicodedata import normalize
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.scoring.outliers.matching import MAX_MATCHES
from graphvigil.scoring.patterns.conditions import Feature, with_features
from graphvigil.scoring.patterns.functions import CALENDAR
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.scoring.patterns.syntax import TemplateError, nearest
from graphvigil.scoring.patterns.templates import Template, template_from
from graphvigil.scoring.rules.plan import MAX_WORK
from graphvigil.scoring.rules.rule import Rule, rule_from, without
from graphvigil.stream.settings.base import Name, Section, Span, listed
from graphvigil.stream.settings.ignoring import NOBODY, Ignored
from graphvigil.stream.settings.lists import Lists


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


class TemplateSettings(Section):
    """A template, and the limits on matching it."""

    template: Annotated[
        Template, PlainValidator(_template), PlainSerializer(lambda template: template.text)
    ]
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)
    max_work: int = Field(MAX_WORK, ge=1000, le=1_000_000_000)
    _zone: ZoneInfo | None = None
    _lists: Lists = pydantic.PrivateAttr(default_factory=dict)

    @property
    def lists(self) -> Lists:
        """The named watch lists that the template's conditions test values against."""
        return self._lists

    def given(self, zone: ZoneInfo | None, lists: Lists) -> Self:
        """Return these settings with the time zone and the lists that their conditions read.
        Raises `TemplateError` if they name a list that is not among `lists`."""
        copy, used = self.model_copy(), dict[str, WatchList | None]()
        known = {normalize("NFC", name): entries for name, entries in lists.items()}

        def note(feature: Feature) -> Feature:
            for name in map(str, feature.constants if feature.reading == "list" else ()):
                if name not in known:
                    hint = f"; the nearest is `{nearest(name, known)}`" if known else ""
                    raise TemplateError(f"there is no list `{name[:200]}` in `lists`{hint}")
                used[name] = known[name]
            return feature

        with_features(self._rule(NOBODY), note)
        copy._zone, copy._lists = zone, used
        return copy

    def rule(self, ignore: Ignored) -> Rule:
        """Return the rule that the settings describe."""
        return with_features(self._rule(ignore), self._completed)

    def _rule(self, ignore: Ignored) -> Rule:
        return Rule(self.template, ignored=ignore.condition)

    def _completed(self, feature: Feature) -> Feature:
        if feature.reading == "list":
            feature = replace(feature, entries=self._lists.get(str(*feature.constants)))
        timed = not CALENDAR.keys().isdisjoint(feature.functions)
        return replace(feature, zone=self._zone) if timed else feature


class AbsenceSettings(Section):
    """A template that must have no match for some time before or after a rule's match."""

    template: str
    within: Span


class RuleSettings(TemplateSettings):
    """The settings of a rule: a template, with an optional time window, order of edges, grouping of
    matches, and patterns that must not come before or after."""

    within: Span | None = None
    in_order: bool = False
    group_by: Annotated[list[Name], BeforeValidator(listed)] = Field([])
    having: str | None = None
    not_followed_by: AbsenceSettings | None = None
    not_preceded_by: AbsenceSettings | None = None

    def _rule(self, ignore: Ignored) -> Rule:
        said = self.within, self.in_order, self.group_by, self.having
        rule = rule_from(self.template, *said, ignore.condition)
        for absent, follows in ((self.not_followed_by, True), (self.not_preceded_by, False)):
            rule = (
                without(rule, absent.template, absent.within, follows=follows) if absent else rule
            )
        return rule

    @pydantic.model_validator(mode="after")
    def _readable(self) -> Self:
        self.rule(NOBODY)
        return self
