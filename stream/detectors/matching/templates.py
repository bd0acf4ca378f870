"""The settings that say what a template matches, and how a rule gathers its matches."""

from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator

from graphvigil.scoring.outliers.matching import MAX_MATCHES
from graphvigil.scoring.patterns.templates import Template, template_from
from graphvigil.scoring.rules.plan import MAX_WORK
from graphvigil.scoring.rules.rule import Rule, rule_from
from graphvigil.stream.settings.base import Name, Section, Span, listed
from graphvigil.stream.settings.ignoring import NOBODY, Ignored


def _template(value: Any) -> Template:
    return template_from(value if hasattr(value, "edges") else str(value))


class TemplateSettings(Section):
    """A template, and the limits on matching it."""

    template: Annotated[
        Template, PlainValidator(_template), PlainSerializer(lambda template: template.text)
    ]
    max_matches: int = Field(MAX_MATCHES, ge=1, le=100_000_000)
    max_work: int = Field(MAX_WORK, ge=1000, le=1_000_000_000)

    def rule(self, ignore: Ignored) -> Rule:
        """The rule whose matches are the template's."""
        return Rule(self.template, ignored=ignore.condition)


class RuleSettings(TemplateSettings):
    """A template with a window and groups."""

    within: Span | None = None
    in_order: bool = False
    group_by: Annotated[list[Name], BeforeValidator(listed)] = Field([])
    having: str | None = None

    def rule(self, ignore: Ignored) -> Rule:
        """The rule that they describe."""
        said = self.within, self.in_order, self.group_by, self.having
        return rule_from(self.template, *said, ignore.condition)

    @pydantic.model_validator(mode="after")
    def _readable(self) -> Self:
        self.rule(NOBODY)
        return self
