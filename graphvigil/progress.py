"""How long work tells of its progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Told the work done and the work in all, or 0 of 0. It may raise to abandon the work."""


def quietly(done: int, total: int) -> None:
    """The `Progress` that tells nobody."""
