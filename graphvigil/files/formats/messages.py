"""Phrases for messages about a table: lists of its values, and options that would help."""

import re
from collections.abc import Sequence

from graphvigil.files.formats.header import Layouts


def advice(layouts: Layouts, names: Sequence[str] = ()) -> str:
    """Return a hint for an error message that lists a table's column `names`, and the `--column
    ROLE=NAME` options that would supply one of the required sets of columns, `layouts`."""
    ways = (" ".join(f"--column {role}=NAME" for role in layout) for layout in layouts)
    has = f"Its columns are {listed([name for name in names if name], 20)}. " * any(names)
    return f"{has}For columns of other names, give {', or '.join(ways)}"


def option(name: str, value: str) -> str:
    """Write a command-line option with its value, quoted if a shell needs that."""
    plain = re.fullmatch(r"[\w@%+=:,./-]*(!=[\w@%+=:,./-]*)?", value)
    return f"--{name} {value if plain else repr(value)}"


def listed(texts: Sequence[str], most: int = 6) -> str:
    """Quote the first few texts for a message, and say how many more there are."""
    more = f" and {len(texts) - most:,} more" * (len(texts) > most)
    return ", ".join(repr(text[:40]) for text in texts[:most]) + more
