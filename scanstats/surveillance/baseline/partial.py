"""Keeps a node in the scan when the count of one of its strata, or streams, is missing."""

from collections.abc import Collection

import numpy as np

from graphvigil.runtime.arrays import Mask, NodeNumbers
from graphvigil.scanstats.surveillance.baseline.expecting import fit
from graphvigil.scanstats.surveillance.baseline.model import Baseline, Design
from graphvigil.scanstats.surveillance.baseline.rows import Row
from graphvigil.scanstats.surveillance.control import FAST


def incomplete(total: Row, parts: Collection[Row]) -> Mask:
    """Return a mask of the nodes whose count in a period is missing, in the total or in any of the
    strata or streams, `parts`, that make it up."""
    return np.asarray(np.any([total.unknown, *(part.unknown for part in parts)], axis=0))


def from_known_parts(
    design: Design, baseline: Baseline, total: Row, parts: Collection[Row], nodes: NodeNumbers
) -> None:
    """For the nodes in the mask `nodes`, set a period's total count and expected count to the sums
    over the strata or streams, `parts`, that did report. A node with no such part is missing."""
    parts = [part for part in parts if design.scans(part)]
    if total.missing or not (parts and nodes.any()):
        return
    means = np.sum([part.means(FAST) for part in parts], axis=0) / total.factor
    whole = total.common[FAST] * total.base.astype(float) * total.levels[FAST]
    lost = nodes & np.all([part.unknown for part in parts], axis=0)
    total.counts[lost], total.unknown[lost] = 0, True
    nodes = nodes & (means > 0) & (whole > 0)
    total.counts[nodes] = np.sum([part.counts[nodes] for part in parts], axis=0)
    total.unknown[nodes] = False
    total.base[nodes] *= means[nodes] / whole[nodes]
    if len(total.stated):
        total.state(np.where(nodes & ~np.isnan(total.stated), means, np.nan))
    if total.period >= baseline.rows[-baseline.guarded].period:
        fit(design, baseline, total)
