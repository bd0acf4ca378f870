"""The list of the kinds of detector, by their keys in the configuration."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from graphvigil.stream.detectors.base import Detector
from graphvigil.stream.settings.base import Section

Kind = type[Detector[Any, Any]]

KINDS: list[tuple[str, str]] = [
    ("subgraph", "graphvigil.stream.detectors.rule.detector:RuleDetector"),
    ("subgraph", "graphvigil.stream.detectors.outliers.detector:OutlierDetector"),
    ("scan", "graphvigil.stream.detectors.scan.detector:ScanDetector"),
]
"""Each kind's key in the configuration, and its class, which is loaded only if it is used."""


def keys() -> list[str]:
    """Return the keys of the configuration that name a kind of detector, such as `scan`."""
    return list(dict.fromkeys(key for key, _ in KINDS))


def kinds(key: str | None = None) -> Iterator[Kind]:
    """Yield the detector classes under one key of the configuration, or under all."""
    return (resolve_name(name) for own, name in KINDS if key in (None, own))


def kind_for(key: str, options: Section) -> Kind:
    """Return the first detector class under a key of the configuration that serves these
    options."""
    return next(kind for kind in kinds(key) if kind.suits(options))
