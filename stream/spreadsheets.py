"""Keeps text from being run as a formula when a CSV file is opened in a spreadsheet."""

import re

_FORMULA = re.compile(r"'*(\s*[=+@-]|[\t\r])")


def guarded(cell: object) -> object:
    """The cell, with an apostrophe in front if it is text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Return a cell's text without the apostrophe that `guarded` put in front of it."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
