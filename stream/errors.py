"""Failures that are the user's to fix. Their messages name the place and the cause."""


class InputError(ValueError):
    """A file, a setting or an outside service cannot be used as it is."""


class EventError(InputError):
    """One event cannot be applied. A stream sets it aside and goes on."""


class UnknownError(InputError):
    """There is nothing of that name."""
