"""The statistics of a live scan, as stages that each period passes through.

1. `baseline`: what each node is expected to count, by a fast forecast and by a slow reference.
   It is made of `levels`, `cycles`, `common`, `precedents`, `lateness` and `silence`.
2. `dispersion`: how far from that the counts usually lie.
3. `outbreaks`: whether the nodes of open incidents are still high, or have found a new level.
4. `windows` and `candidates`: the best cluster for each reference, duration and shape.
5. `calibration` and `judge`: which of those are more than chance.

Every choice is a field of `control.Control`.
"""
