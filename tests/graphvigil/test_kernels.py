"""Holds the private parts of Numba that the decorators rely on."""

import numba
import numpy as np

from graphvigil.kernels import kernel, tight


def test_a_tight_kernel_counts_no_references():
    def counting(decorator):
        compiled = numba.njit(_nrt=decorator(lambda: 0).targetoptions.get("_nrt", True))(
            lambda a: a[0]
        )
        compiled(np.zeros(1))
        return compiled.overloads[compiled.signatures[0]].target_context.enable_nrt

    assert (counting(kernel), counting(tight)) == (True, False)


def test_a_kernel_is_compiled_once_for_all_the_constants_that_it_is_passed():
    @kernel
    def doubled(number):
        return 2 * number

    assert numba.njit(lambda: doubled(1) + doubled(2))() == 6
    assert len(doubled.signatures) == 1
