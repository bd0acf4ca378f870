"""Points out ids that one input has and another lacks, or spells differently."""

import logging
from collections.abc import Collection, Iterable, Mapping, Set
from unicodedata import normalize

log = logging.getLogger(__name__)

DRESSED = r"(?s)0.+|.*\.0|.*[^ -@\[-~].*|.*  .*"
"""A pattern for the ids that `bare` may change."""
_AS_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\ufeff")


def warn_of_strangers(
    ids: Collection[str], file: str, known: Iterable[str], other: str, *, all_of_them: bool = True
) -> None:
    """Warn of the `ids` in `file` that are not `known` from `other`, and of any likely respelling.

    Without `all_of_them`, a new id is in order unless it resembles a known one.
    """
    known = known if isinstance(known, Set | Mapping) else set(known)
    if not (ids := [node for node in set(ids) if node not in known]):
        return
    wanted = set(map(bare, ids))
    twins = {bare(node): node for node in sorted(n for n in known if bare(n) in wanted)}
    strangers = sorted(node for node in ids if all_of_them or bare(node) in twins)
    if not strangers:
        return
    alike = next((node for node in strangers if bare(node) in twins), None)
    hint = f"; is it {twins[bare(alike)]!r}, written differently?" if alike else "."
    log.warning(
        "%s has %d ids that are not in %s, such as %r%s",
        *(file, len(strangers), other, alike or strangers[0], hint),
    )


def warn_of_twins(ids: Mapping[str, Collection[str]]) -> None:
    """Warn of ids that two inputs spell differently, such as 07 and 7. `ids` goes by input's
    name."""
    files = list(ids)
    for i, file in enumerate(files):
        for other in files[:i]:
            warn_of_strangers(ids[file], file, ids[other], other, all_of_them=False)


def twins_among(ids: Iterable[str], dressed: Iterable[str]) -> str:
    """Return a warning if one input spells an id in two ways, such as 07 and 7, or else "".
    `dressed` are the ids that match `DRESSED`, as one of any such two does."""
    forms: dict[str, str] = {}
    pairs = [(forms.setdefault(bare(node), node), node) for node in dressed]
    pairs += [(node, forms[node]) for node in forms.keys() & ids] if forms else []
    twins = min((pair for pair in pairs if pair[0] != pair[1]), default=None)
    return f"the ids {twins[0]!r} and {twins[1]!r} are read as two nodes." if twins else ""


def bare(node: str) -> str:
    """Normalise an id for comparison, undoing what a spreadsheet or retyping may have done to
    it."""
    if not node.isascii():
        node = normalize("NFKC", node).translate(_AS_TYPED)
    return " ".join(node.split()).removesuffix(".0").lstrip("0").casefold()
