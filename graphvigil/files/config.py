"""Reads the YAML configuration, and says where in it a mistake is."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast
from zoneinfo import ZoneInfo

import pydantic
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, RoundTripConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import ScalarNode

from graphvigil.files.formats.text import read_utf8
from graphvigil.files.studies.population import read_census
from graphvigil.files.tables.lists import read_list
from graphvigil.stream.config import Settings
from graphvigil.stream.detectors.matching.templates import TemplateSettings
from graphvigil.stream.errors import InputError
from graphvigil.stream.events.times import format_duration
from graphvigil.stream.settings.base import Section, UnknownKeyError
from graphvigil.stream.settings.lists import ListsSettings

log = logging.getLogger(__name__)

Keys = Sequence[str | int]
_S = TypeVar("_S", bound=Section)
_T = TypeVar("_T", bound=TemplateSettings)
_FALSE_SPACE = re.compile(r"(?m)^ *[\t\xa0]+ *[^#\s]|^[ -]*\w+:\xa0")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class SettingError(InputError):
    """A mistake in the configuration, with the path of keys that leads to it."""

    def __init__(self, keys: Keys, cause: str) -> None:
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        super().__init__(f"{name.lstrip('.')}: {cause}" if keys else cause)
        self.keys, self.cause = keys, cause


class _Constructor(RoundTripConstructor):
    def whole_number(self, node: ScalarNode) -> Any:
        """Read a YAML integer, but keep an id such as 01001 as text, with its zeros."""
        return node.value if re.fullmatch(r"0\d+", node.value) else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    """Read a YAML file, remembering the line of each key. Dates and times stay text."""
    text = read_utf8(path).decode()
    yaml = YAML()
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        # The library's own message quotes the line, which may hold a secret.
        cause = "a key is given twice" if isinstance(error, DuplicateKeyError) else error.problem
        line: int | None = error.problem_mark.line + 1
        if found := _FALSE_SPACE.search("".join(text.splitlines(keepends=True)[:line])):
            line = text.count("\n", 0, found.start()) + 1
            cause = "it has a tab or a no-break space where YAML needs plain spaces"
        raise InputError(f"{path}, line {line}: {cause}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot read it as YAML: {error}") from None


def load_settings(
    path: Path, tables: Mapping[str, Any] | None = None, *, read_lists: bool = True
) -> Settings:
    """Read and validate a YAML configuration file. `tables` are command-line options for reading
    tables, which override its keys or add to its `columns`. Without `read_lists`, watch-list files
    are left for the service to read."""
    document = read_yaml(path)
    if not isinstance(document, Mapping):
        raise InputError(f"{path}: a configuration is a YAML mapping with a `detectors` list")
    try:
        given = _expanded(document, ())
        for key, value in (tables or {}).items():
            own = given.get(key)
            given[key] = own | value if isinstance(own, dict) and key == "columns" else value
        return checked(Settings, given, path.parent, read_lists=read_lists)
    except SettingError as error:
        raise InputError(f"{place_of(path, document, error.keys)}: {error}") from None


def checked(
    section: type[_S], given: Mapping[str, Any], folder: Path = Path(), *, read_lists: bool = True
) -> _S:
    """Validate `given` as a `section` of settings. Raises `SettingError` for the first mistake."""
    context = {"folder": folder, "read_list": read_list if read_lists else None}
    try:
        built = section.model_validate(given, context=context)
        if not isinstance(built, Settings):
            return built
        _warn_of_shortened_windows(built)
        return cast(_S, _with_censuses(built))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
    keys, raised = first["loc"], first.get("ctx", {}).get("error")
    if isinstance(raised, UnknownKeyError):
        keys = (*keys, raised.key)
    plain = {"missing": "this key is required", "model_type": "this needs keys and values under it"}
    raise SettingError(keys, str(raised or plain.get(first["type"], first["msg"])))


def completed(options: _T, zone: ZoneInfo | None, lists: ListsSettings) -> _T:
    """Bind a time zone and watch lists to the graph pattern settings of a one-off command, which
    has no configuration to supply them."""
    try:
        return options.given(zone, lists.listed)
    except ValueError as error:
        raise InputError(str(error)) from None


def _warn_of_shortened_windows(settings: Settings) -> None:
    ttl = settings.graph.edge_ttl
    for rule in (detector for detector in settings.detectors if detector.method == "rule"):
        if ttl and ttl < (rule.options.within or 0):
            log.warning(
                "%s: edges expire after the graph's `edge_ttl` of %s, so it finds no match that "
                "takes longer, although its `within` is longer.",
                *(rule.name, format_duration(ttl)),
            )


def _with_censuses(settings: Settings) -> Settings:
    """Replace each scan's `population` path by its table, so that a reload sees a change in it."""
    detectors = list(settings.detectors)
    for at, detector in enumerate(detectors):
        if detector.key == "scan" and isinstance(path := detector.options.population, Path):
            scan = detector.options.model_copy(update={"population": read_census(path, settings)})
            detectors[at] = detector.model_copy(update={"scan": scan})
    return settings.model_copy(update={"detectors": detectors})


def _expanded(value: Any, keys: Keys) -> Any:
    """Copy a YAML value as plain data, with each `${NAME}` replaced by that environment
    variable."""
    if len(keys) > 10:
        raise SettingError(keys[:2], "this is nested too deeply")
    if isinstance(value, Mapping):
        return {key: _expanded(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, (*keys, i)) for i, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    try:
        return _VARIABLE.sub(lambda found: os.environ[found[1]], str(value))
    except KeyError as error:
        raise SettingError(keys, f"the environment variable {error.args[0]} is not set") from None


def place_of(path: Path, document: Any, keys: Keys) -> str:
    """Name the file and the line to which some keys lead in a document from `read_yaml`."""
    node, place = document, str(path)
    for key in keys:
        places = getattr(getattr(node, "lc", None), "data", None) or {}
        if key not in places:
            break
        place, node = f"{path}, line {places[key][0] + 1}", node[key]
    return place
