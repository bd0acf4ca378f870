"""Failures that are the user's to fix."""


class ScanError(ValueError):
    """The data and the model do not go together."""


class InfeasibleError(ScanError):
    """No set of nodes meets the constraints."""
