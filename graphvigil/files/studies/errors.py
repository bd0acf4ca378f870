"""Turns the errors of `scanstats` into those that the commands report to the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphvigil.scanstats.errors import ScanError
from graphvigil.stream.errors import InputError


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Re-raise a `ScanError`, such as a model that does not fit the data, as an `InputError`."""
    try:
        yield
    except ScanError as error:
        raise InputError(str(error)) from None
