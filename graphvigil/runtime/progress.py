"""The callback through which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""A callback that takes the work done and the total, or 0 and 0. It may raise to stop the work."""


def quietly(done: int, total: int) -> None:
    """Ignore a report of progress. This is the default `Progress` callback."""
