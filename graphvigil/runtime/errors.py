"""The base class of every failure that is the user's to fix."""


class InputError(ValueError):
    """A file, a setting or an outside service cannot be used as it is."""
