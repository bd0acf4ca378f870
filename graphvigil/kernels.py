"""The decorators that compile kernels, and the only place that uses Numba's private parts.

There are two such uses, for which Numba has no public way: `_nrt=False`, and the hook
`get_call_template`. tests/graphvigil/test_kernels.py holds both, and pyproject.toml caps Numba.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba
from numba.types import unliteral
from numpy.typing import NDArray

Array = NDArray[Any]
_F = TypeVar("_F", bound=Callable[..., Any])
_ROOT = Path(__file__).parent
_IMPORT = re.compile(rb"^from graphvigil\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return cast(_F, _cached(function))


def tight(function: _F) -> _F:
    """A kernel that allocates nothing, and so can do without counting references to arrays.

    Where a call does little work on many arrays, that counting costs more than the work.
    """
    return cast(_F, _cached(function, _nrt=False))


def inlined(function: _F) -> _F:
    """A few lines that are compiled into each kernel that calls them."""
    return cast(_F, numba.njit(inline="always", error_model="numpy")(function))


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    # Numba's cache goes by name, and would miss a change in a file that the kernel calls into.
    function.__qualname__ += f"_{_edition(Path(function.__code__.co_filename)):x}"
    compiled = numba.njit(
        cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )(function)
    # It would also compile a kernel anew for each constant that another one passes to it.
    typed = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: typed(tuple(map(unliteral, args)), kws)
    return compiled


@cache
def _edition(path: Path) -> int:
    """A checksum of a module, and of all of this package that it imports, directly or not."""
    found, waiting = {path}, [path]
    while waiting:
        new = _read(waiting.pop())[1] - found
        found |= new
        waiting += new
    return crc32(repr(sorted(_read(module)[0] for module in found)).encode())


@cache
def _read(path: Path) -> tuple[int, set[Path]]:
    """A module's checksum, and the files that it imports from."""
    source, files = path.read_bytes(), list[Path]()
    for module, names in _IMPORT.findall(source):
        stem = _ROOT.joinpath(*module.decode().split("."))
        files += stem.with_suffix(".py"), stem / "__init__.py"
        if stem.is_dir():
            files += (stem / f"{name}.py" for name in re.findall(r"\w+", names.decode()))
    return crc32(source), set(filter(Path.is_file, files))
