"""The statistics of a live scan, as stages that each period passes through.

1. `baseline`: what each node is expected to count, by a fast forecast and by a slow reference.
   It also learns how far from that the counts usually lie.
2. `detection.outbreaks`: whether the nodes of open incidents are still high, or at a new level.
3. `detection.sums`, `windows` and `candidates`: the best cluster by reference, window and shape.
4. `detection.calibration` and `judge`: which of those clusters are more than chance.

Every choice is a field of `control.Control`.
"""
