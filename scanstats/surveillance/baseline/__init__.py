"""Learns the count to expect at each node, and how far real counts stray from it.

`model` holds what has been learnt. Each period passes through `expecting`, `amending` and
`learning`, in that order. The other modules are the parts of the model.
"""
