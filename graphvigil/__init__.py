"""graphvigil watches a changing graph and says which part of it has turned strange, and why."""

from typing import TYPE_CHECKING, Any

from graphvigil.stream.errors import InputError

if TYPE_CHECKING:
    from graphvigil.api import Monitor, scan, score

__all__ = ["InputError", "Monitor", "scan", "score"]


def __getattr__(name: str) -> Any:
    """The numerical libraries take a second to load, which `--help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'graphvigil' has no attribute {name!r}")
    from graphvigil import api

    return getattr(api, name)
