"""The ids of recent events, by which a repeat is known. Each takes 8 bytes.

They are held as 64-bit digests in sorted runs that never change, so a checkpoint stores each run
once. Among 100 million ids, a new event is taken for a repeat once in 10¹¹ times.
"""

import numpy as np

from graphvigil.runtime.arrays import Array, Digests, Mask
from graphvigil.runtime.kernels import kernel
from graphvigil.stream.records import Record, frozen

_LONGEST = 1 << 22
"""Sorted runs of digests are merged only up to this length, which bounds the pause and the spare
memory."""


class Run(Record):
    """A sorted array of hashes of event ids, for detecting duplicates. All of its events arrived no
    later than `until`."""

    digests: Digests
    until: float


class EventIds:
    """The digests of recent event ids, as a set whose old members can be forgotten."""

    def __init__(self, runs: list[Run] | None = None) -> None:
        self.runs = [Run(frozen(run.digests), run.until) for run in runs or ()]

    def __len__(self) -> int:
        return sum(len(run.digests) for run in self.runs)

    def known(self, digests: Digests) -> Mask:
        """Return a mask of the digests that are in the set. It is quickest if they are sorted."""
        found = np.zeros(len(digests), bool)
        for run in self.runs:
            _look_up(run.digests, digests, found)
        return found

    def add(self, digests: Digests, until: float) -> None:
        """Remember the sorted hashes of new event ids that arrived no later than `until`. Hashes
        that share `until` are forgotten together."""
        runs = self.runs
        while runs and runs[-1].until >= until:
            held = len(runs[-1].digests)
            if held > 2 * len(digests) or held + len(digests) > _LONGEST:
                break
            last = runs.pop()
            digests, until = np.concatenate([last.digests, digests]), last.until
            digests.sort()
        runs.append(Run(frozen(digests), until))

    def forget(self, before: float) -> None:
        """Drop the ids of events that arrived no later than this."""
        self.runs = [run for run in self.runs if run.until > before]


@kernel
def _look_up(run: Array, digests: Digests, found: Array) -> None:
    """Set `found[i]` for each 64-bit hash `digests[i]` that is in the sorted array `run`. It uses
    interpolation search, which is quick because hashes are spread evenly."""
    density, last = len(run) / 2.0**64, len(run) - 1
    for i, digest in enumerate(digests):
        at = min(last, int((digest + 2.0**63) * density))
        for _ in range(3):
            at = max(0, min(last, at + int((float(digest) - float(run[at])) * density)))
        while at < last and run[at] < digest:
            at += 1
        while at and run[at] > digest:
            at -= 1
        found[i] |= run[at] == digest
