"""`lists`: the watch lists that conditions name, written out or kept in files."""

import os
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import BeforeValidator, Field, PlainValidator

from graphvigil.scoring.attributes import numeral
from graphvigil.scoring.patterns.lists import WatchList
from graphvigil.stream.settings.base import File, Name, Section

ReadList = Callable[[Path, str | None], WatchList]
"""Reads the list in a file, or in one of its columns. Raises `InputError`."""


def _entries(given: Any) -> WatchList:
    if isinstance(given, WatchList):
        return given
    if isinstance(given, Mapping) and isinstance(given.get("texts"), np.ndarray):
        return WatchList(**given)  # as the state has it
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise ValueError("give a file, or entries as in [mule-1, 22, 10.1.0.0/16]")
    return WatchList.of(map(_text, given))


def _text(entry: object) -> str:
    if not isinstance(entry, str | Real):
        raise ValueError(f"an entry is a text or a number, not {str(entry)[:40]}")
    return numeral(float(entry)) if isinstance(entry, float | bool) else str(entry)


class ListSettings(Section):
    """The settings of one watch list: either its entries, or the file and column to read them
    from."""

    file: File | None = None
    column: Name | None = None
    entries: Annotated[WatchList, PlainValidator(_entries)] | None = None
    """None while the file has not been read."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        return self._one_of("file", "entries")


def _spelt_out(given: object) -> object:
    if isinstance(given, dict | ListSettings):
        return given
    return {"file" if isinstance(given, str | os.PathLike) else "entries": given}


def _read(given: ListSettings, info: pydantic.ValidationInfo) -> ListSettings:
    """Load a watch list's entries from its file, if it has one and the validation context supplies
    a `read_list` function."""
    if not (given.file and (read := (info.context or {}).get("read_list"))):
        return given
    return given.model_copy(update={"entries": read(given.file, given.column)})


Lists = Mapping[str, WatchList | None]
"""The entries of lists by their names, with None for a file that has not been read."""


class ListsSettings(Section):
    """The `lists` section of the configuration: the watch lists that conditions can refer to, by
    name."""

    lists: dict[
        Name, Annotated[ListSettings, BeforeValidator(_spelt_out), pydantic.AfterValidator(_read)]
    ] = Field(default={})

    @property
    def listed(self) -> Lists:
        """The entries of each watch list by its name, or None for one whose file has not been
        read."""
        return {name: each.entries for name, each in self.lists.items()}
