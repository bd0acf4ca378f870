"""Parsers for the project's small languages."""

from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from lark import Lark


def lalr_parser(grammar: str, module: str, **options: Any) -> Lark:
    """Return a parser whose trees know their positions in the text.

    Its tables take far longer to build than a small command runs, so they are kept beside the
    bytecode of the file `module`, where that can be written. Lark's own choice of place is the
    shared temporary folder, where another user could plant a file for it to load.
    """
    tables = Path(cache_from_source(module)).with_suffix(".lark")
    return Lark(grammar, parser="lalr", propagate_positions=True, cache=str(tables), **options)
