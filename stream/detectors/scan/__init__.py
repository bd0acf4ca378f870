"""The scan detector: it finds connected nodes whose counts are higher than expected.

`counting` gathers events into periods and closes them, `analysis` tests each closed period, and
`reporting` makes incidents and alerts of the clusters. `detector` joins the three.
"""
