"""Typed records in which components save their state, separate from the classes that they work
with."""

from typing import Any, TypeVar

import msgspec
import numpy as np

_T = TypeVar("_T")


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of saved state: a struct of plain data, arrays and other records. No field has
    a default, so none can go missing.

    A record shares no memory with what may still change, since it is written while work goes on. An
    array that will never change can be `frozen` instead, and is then also stored only once.
    """


def converted(plain: Any, kind: type[_T]) -> _T:
    """Convert decoded plain data to the record type `kind`. Raises `msgspec.ValidationError` unless
    it fits exactly."""
    return msgspec.convert(plain, kind, dec_hook=_array)


def frozen(array: np.ndarray) -> np.ndarray:
    """The same array, made read-only."""
    array.flags.writeable = False
    return array


def _array(_: object, value: object) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise TypeError(f"expected an array, got {type(value).__name__}")
    return value
