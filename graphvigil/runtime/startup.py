"""Shortens the start of the command line. The Python interface does none of this, since it shares
its process with the user's code."""

import sys

from graphvigil.runtime.kernels import kernel

_BLAS = "scipy.linalg.cython_blas"


def start_numba() -> None:
    """Have Numba set itself up without SciPy's linear algebra, which takes as long to load as all
    the rest of that. SciPy is optional to Numba, and a kernel that needs it still gets it later.

    No other thread may be running, since its own import of SciPy could fail meanwhile.
    """
    if _BLAS not in sys.modules:
        sys.modules[_BLAS] = None  # type: ignore[assignment]  # so that importing it fails
        try:
            _nothing()
        finally:
            del sys.modules[_BLAS]


@kernel
def _nothing() -> None:
    pass
