"""Types that say what an array holds.

None fixes a width, since kernels take several. `Array` is for working space, for records whose
`dtype` is defined beside them, and for code that takes any array.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Mask: TypeAlias = Array
"""A boolean for each row of some other array, true for the chosen rows."""
Indices: TypeAlias = Array
"""Row numbers in some other array, table or batch."""
NodeNumbers: TypeAlias = Array
"""Nodes, each as its row in the arrays that go by node, and not as its id."""
NodePairs: TypeAlias = Array
"""Edges, as rows of two node numbers."""
Times: TypeAlias = Array
"""Instants, in seconds since 1970."""
Codes: TypeAlias = Array
"""Texts or categories, each as its position in a list of the distinct ones."""
Digests: TypeAlias = Array
"""Hashes of 64 bits, which stand for ids or keys."""
Counts: TypeAlias = Array
"""Observed numbers or amounts of events, which need not be whole."""
Means: TypeAlias = Array
"""The counts that are expected if nothing is unusual."""
Scores: TypeAlias = Array
"""How unusual each of some matches or sets of nodes is. Higher is more so."""
