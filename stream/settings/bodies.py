"""A webhook's `body`: JSON in which `{{field}}` stands for a field of the alert.

The template is filled as data, and only then written as JSON. So no value, whatever quotes or
braces it holds, can change the body's structure or be taken for another placeholder.
"""

import difflib
import re
from typing import Any, get_args

import msgspec

from graphvigil.stream.alerts import SEVERITIES, Alert, Status

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}:\s][^{}:]*?)\s*(?::\s*([1-9]\d{0,8})\s*)?\}\}")
_FIELDS = [name for name in Alert.__struct_fields__ if name != "picture"]
_OTHERWISE = "*"
_CLOSED = {"status": get_args(Status), "severity": SEVERITIES}
"""The fields that have only a few values."""


def template_from(given: object) -> Any:
    """Parse and check a webhook's body template, given as JSON text or as data. Raise `ValueError`
    if it is malformed; the message quotes nothing of it but a placeholder, since it may hold a
    secret."""
    try:
        text = given if isinstance(given, str) else msgspec.json.encode(given)
        template = msgspec.json.decode(text, type=dict[str, Any] | list[Any])
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        example = 'with each placeholder in quotes, such as {"text": "{{summary}}"}'
        raise ValueError(f"a body is a JSON object, {example}") from None
    _check(template)
    return template


def filled(template: Any, alert: Alert) -> bytes:
    """Fill a webhook body template's `{{field}}` placeholders from an alert, and return the
    JSON."""
    return msgspec.json.encode(_filled(template, {name: getattr(alert, name) for name in _FIELDS}))


def _check(part: Any, depth: int = 0) -> None:
    if depth > 30:
        raise ValueError("the body is nested too deeply")
    if isinstance(part, str):
        if "{{" in _PLACEHOLDER.sub("", part):
            raise ValueError("a placeholder is written as {{summary}} or {{summary:100}}")
        for path, _ in _PLACEHOLDER.findall(part):
            if (name := path.split(".")[0]) not in _FIELDS:
                nearest = difflib.get_close_matches(name, _FIELDS, n=1, cutoff=0)[0]
                raise ValueError(f"an alert has no field `{name}`; the nearest is `{nearest}`")
    elif isinstance(part, dict):
        if any("{{" in key for key in part) and not _choice(part):
            raise ValueError('a placeholder is a key only in a choice: {"{{status}}": {...}}')
        if choice := _choice(part):
            _check_cases(*choice)
        _check([*part, *part.values()], depth + 1)
    elif isinstance(part, list):
        for item in part:
            _check(item, depth + 1)


def _check_cases(key: str, cases: dict[str, Any]) -> None:
    """Refuse a choice by status or severity that misspells a value, or has no case for one."""
    if values := _CLOSED.get(key.strip("{ }")):
        covered = _OTHERWISE in cases or cases.keys() >= set(values)
        if not covered or cases.keys() - {*values, _OTHERWISE}:
            raise ValueError(f"the cases of {key} are {', '.join(values)}, with * for any left out")


def _choice(part: dict[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """If a part of a body template is a switch, `{"{{field}}": {value: result}}`, return its
    placeholder and its cases. Otherwise return None."""
    ((key, cases),) = part.items() if len(part) == 1 else [("", None)]
    return (key, cases) if _PLACEHOLDER.fullmatch(key) and isinstance(cases, dict) else None


def _filled(part: Any, fields: dict[str, Any]) -> Any:
    if isinstance(part, str):
        if whole := _PLACEHOLDER.fullmatch(part):
            return _value(whole, fields)
        return _PLACEHOLDER.sub(lambda found: _as_text(_value(found, fields)), part)
    if isinstance(part, list):
        return [_filled(item, fields) for item in part]
    if not isinstance(part, dict):
        return part
    if choice := _choice(part):
        key, cases = choice
        return _filled(cases.get(_as_text(_filled(key, fields)), cases.get(_OTHERWISE)), fields)
    return {key: _filled(item, fields) for key, item in part.items()}


def _value(placeholder: re.Match[str], fields: dict[str, Any]) -> Any:
    """Look up a placeholder's dotted path in an alert's fields, giving None if it is absent. A text
    or a list is cut to any length after the colon, as in `{{summary:100}}`."""
    value: Any = fields
    for step in placeholder[1].split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return (
        value[: int(placeholder[2])] if placeholder[2] and isinstance(value, str | list) else value
    )


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()
