"""Makes a short stream take the paths of a long one through the archive."""

from graphvigil.stream.archive import archive, view
from graphvigil.stream.detectors.rule.late import backfill


def read_in_small_pieces(monkeypatch):
    """A few events then fill several segments and slices, and a backfill need not wait for more."""
    monkeypatch.setattr(archive, "SEGMENT", 8)
    monkeypatch.setattr(view, "_SAMPLED", 2)
    monkeypatch.setattr(view, "_SLICE", 8)
    monkeypatch.setattr(backfill, "_SETUP", 0)
