"""Failures that are the user's to fix. Their messages name the place and the cause."""

from graphvigil.runtime.errors import InputError as InputError


class EventError(InputError):
    """One event cannot be applied. A stream sets it aside and goes on."""


class UnknownError(InputError):
    """A request names a detector, node, incident or other thing that does not exist."""
