"""Failures that are the user's to fix."""

from graphvigil.runtime.errors import InputError


class ScanError(InputError):
    """The data and the model do not go together."""


class InfeasibleError(ScanError):
    """No set of nodes meets the constraints."""
