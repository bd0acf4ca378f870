"""Finds a template's matches in a simple graph, and scores how much each stands out.

A tick solves few linear programs (LPs), because each step spares the next:

1. `matching` searches outward from each changed edge, and so keeps the set of matches.
2. `staleness` keeps a score, or a bound on it, wherever the change cannot have moved it.
3. `scorer` lets matches with one neighbourhood share an LP, of which `lp.pairs` lists only the
   pairs that can matter.
4. `lp.bounds` shows that most matches are no outliers, and `lp.certificate` that earlier weights
   are still optimal.
5. What remains is solved by `lp.margin`, on every core.
"""
