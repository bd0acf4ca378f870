"""Turns the errors of `scanstats` into those that the commands report to the user."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphvigil.scanstats.errors import ScanError
from graphvigil.stream.errors import InputError


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Reports a model that does not fit the data as the user's to fix."""
    try:
        yield
    except ScanError as error:
        raise InputError(str(error)) from None
