"""The built-in functions of APDL, such as `Poisson`, `near` and `lasso`."""

import math
from collections.abc import Callable
from typing import Any

from graphvigil.scanstats.apdl.algebra import Field, Members, Polynomial, S, SetMeasure
from graphvigil.scanstats.apdl.syntax import ApdlError, Node
from graphvigil.scanstats.apdl.values import Distribution, NodeColumn, constant, need
from graphvigil.scanstats.statistics import STATISTICS

COMPACTNESS = ("lasso", "laplacian", "steiner", "hops", "distance")
WINDOWS = ("radius", "nearest")
LLR = "llr"
LABEL = Field("column", ("label",))
_FAMILIES = {
    "Poisson": "mean",
    "NegativeBinomial": "mean, size",
    "Binomial": "trials, probability",
    "Normal": "mean, deviation",
}
SIGNATURES = {
    **_FAMILIES,
    **{name.replace("-", "_"): "S" for name in (*STATISTICS, LLR, *COMPACTNESS, *WINDOWS)},
    **dict.fromkeys(("sqrt", "log", "exp"), "number"),
    "berk_jones": "S, α",
    "higher_criticism": "S, α",
    "rank_truncated": "S, k",
    "column": '"name"',
    "labelled": '"label"',
    "near": "set, hops",
    "circle": "x, y, radius",
    "rectangle": "x1, y1, x2, y2",
    "LoadGraphData": "FileName",
}


def call(name: str, values: list[Any], at: Node) -> object:
    signature, places = SIGNATURES[name], at.children[1:]
    wanted, usage = signature.count(",") + 1, f"write {name}({signature})"
    if name == "LoadGraphData":
        raise ApdlError(
            at, "this loads several things", "write V, E, C, B = LoadGraphData(FileName)"
        )
    if len(values) != wanted and not (len(values) == 1 and signature.startswith("S")):
        raise ApdlError(at, f"`{name}` takes {wanted} argument{'s' * (wanted > 1)}", usage)
    if name in _FAMILIES:
        return Distribution(name, tuple(map(need, [Polynomial] * wanted, values, places)))
    if signature.startswith("S"):
        if values[0] != S:
            raise ApdlError(places[0], f"`{name}` measures the set that is inferred", usage)
        return Polynomial.of(_measure(name.replace("_", "-"), values[1:], places[-1]))
    if signature == "number":
        return applied(name, getattr(math, name), [need(Polynomial, values[0], places[0])], at)
    if name == "column":
        return NodeColumn(Field("column", (need(str, values[0], places[0]),)))
    if name == "labelled":
        field = Field("is", ("label", need(str, values[0], places[0])))
    elif name == "near":
        members, hops = need(Members, values[0], places[0]), constant(values[1], places[1])
        if members.inside != members.outside or hops < 0:
            raise ApdlError(at, "this needs a fixed set, and hops from 0 up", "write near({7}, 2)")
        field = Field(name, (members.inside, hops))
    else:
        field = Field(name, tuple(map(constant, values, places)))
    return Members(field, field)


def applied(
    name: str, function: Callable[..., float], numbers: list[Polynomial], at: Node
) -> Polynomial:
    if not all(number.known for number in numbers):
        raise ApdlError(
            at,
            "an unknown or a measure of S stands in a function, which cannot be solved",
            "let it enter by `+` and `*` alone, as in q * B(v)",
        )
    if any(number.constant is None for number in numbers):
        return Polynomial.of(Field(name, tuple(numbers)))
    try:
        return Polynomial.of(function(*(number.constant for number in numbers)))
    except ValueError:
        raise ApdlError(at, "this has no value", "check the signs of its numbers") from None


def _measure(name: str, settings: list[Any], at: Node) -> SetMeasure:
    if name not in STATISTICS:
        return SetMeasure(name)
    level = constant(settings[0], at) if settings else STATISTICS[name].level
    if name == "rank-truncated" and not (1 <= level <= 1e6 and level % 1 == 0):
        raise ApdlError(at, "k counts p-values", "give a whole number from 1 to a million")
    if name != "rank-truncated" and settings and not 0 < level < 1:
        raise ApdlError(at, "α is the largest p-value that counts", "give a number between 0 and 1")
    return SetMeasure(name, float(level))
