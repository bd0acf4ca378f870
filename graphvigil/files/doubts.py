"""Points out what can be read, but is likely not what was meant."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from graphvigil.stream.events.schema import Count

log = logging.getLogger(__name__)

_RISES = 30
"""New counts would not rise so often with hardly a fall."""


def warn_of_strangers(
    ids: Collection[str], file: Path, known: Iterable[str], other: Path, *, all_of_them: bool = True
) -> None:
    """Point out ids that one file has and another lacks, and a spreadsheet's likely part in it.

    Without `all_of_them`, a new id is in order unless it resembles a known one.
    """
    wanted = set(map(bare, ids))
    near = {node for node in known if bare(node) in wanted}
    twins = {bare(node): node for node in sorted(near)}
    strangers = sorted(n for n in ids if n not in near and (all_of_them or bare(n) in twins))
    if not strangers:
        return
    alike = next((node for node in strangers if bare(node) in twins), None)
    hint = f"; is it {twins[bare(alike)]!r}, written differently?" if alike else "."
    log.warning(
        "%s has %d ids that are not in %s, such as %r%s",
        *(file, len(strangers), other, alike or strangers[0], hint),
    )


def warn_of_twins(ids: Mapping[Path, Collection[str]]) -> None:
    """Between any two files."""
    files = list(ids)
    for i, file in enumerate(files):
        for other in files[:i]:
            warn_of_strangers(ids[file], file, ids[other], other, all_of_them=False)


def bare(node: str) -> str:
    """What is left of an id once it has been a number, or has been typed again."""
    return node.removesuffix(".0").lstrip("0").lower()


class Growth:
    """Tells running totals from new counts."""

    def __init__(self) -> None:
        self._last: dict[tuple[str | None, str], tuple[float, float]] = {}
        self._rises = self._falls = 0

    def note(self, count: Count) -> None:
        key, amount = (count.stream, count.node), count.value or count.total or 0.0
        time, before = self._last.get(key, (count.time, amount))
        if (change := (amount - before) * (count.time - time)) > 0:
            self._rises += 1
        elif change < 0:
            self._falls += 1
        self._last[key] = count.time, amount

    @property
    def is_cumulative(self) -> bool:
        """Published totals are corrected downwards now and then."""
        return self._rises >= max(_RISES, 20 * self._falls)
