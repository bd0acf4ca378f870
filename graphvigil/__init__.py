"""graphvigil watches a changing graph and says which part of it has turned strange, and why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphvigil.stream.errors import InputError

if TYPE_CHECKING:
    from graphvigil.api.functions import match, scan, score
    from graphvigil.api.monitor import Monitor

__all__ = ["InputError", "Monitor", "match", "scan", "score"]


def __getattr__(name: str) -> Any:
    """Import a public name at its first use, so that `--help` need not wait for NumPy and Numba."""
    if name not in __all__:
        raise AttributeError(f"module 'graphvigil' has no attribute {name!r}")
    module = "monitor" if name == "Monitor" else "functions"
    return getattr(import_module(f"graphvigil.api.{module}"), name)
