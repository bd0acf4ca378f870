"""The decorators that compile numerical functions (kernels) with Numba, and cache them on disk."""

import logging
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numba

TESTED = (0, 62), (0, 68)
"""The first and last versions of Numba whose private parts `compiler` is known to fit."""
_F = TypeVar("_F", bound=Callable[..., Any])
_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^from graphvigil\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: _F) -> _F:
    """Compile `function` on first use, keep the result on disk, and run it without the GIL."""
    return cast(_F, _cached(function, counts=True, inline=False))


def tight(function: _F) -> _F:
    """Compile a kernel that allocates nothing, and so need not count references to arrays.

    Where a call does little work on many arrays, that counting costs more than the work.
    """
    return cast(_F, _cached(function, counts=False, inline=False))


def inlined(function: _F) -> _F:
    """Compile a kernel that allocates nothing, and inline it in each kernel that calls it."""
    return cast(_F, _cached(function, counts=False, inline=True))


def _cached(function: Callable[..., Any], *, counts: bool, inline: bool) -> Any:
    # Numba's cache goes by name, and would miss a change in a file that the kernel calls into.
    function.__qualname__ += _suffix(function.__code__.co_filename)
    if not TESTED[0] <= numba.version_info.short <= TESTED[1]:
        return _caching(numba.njit(function, nogil=True, error_model="numpy"))
    from graphvigil.runtime.compiler import Kernel  # which another version may fail to import

    return _Deferred(lambda: _caching(Kernel(function, counts=counts, inline=inline)))


class _Deferred:
    """A stand-in for a kernel, which `make` sets up at its first use. A command imports hundreds of
    kernels and calls a few."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    @cached_property
    def _kernel(self) -> Any:
        return self._make()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._kernel(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def __reduce__(self) -> Any:
        return self._kernel.__reduce__()


def _caching(dispatcher: Any) -> Any:
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # neither the installation nor the user's cache can be written to
        _warn_of_no_cache()
    return dispatcher


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "Compiled code cannot be kept, so every start compiles it again. Set NUMBA_CACHE_DIR to a "
        "folder that this user can write to."
    )


@cache
def _suffix(file: str) -> str:
    """Return what the names of a module's kernels end with: a checksum of the module, and of all
    our modules that it imports, directly or not."""
    found, waiting = {Path(file), Path(__file__).with_name("compiler.py")}, [Path(file)]
    while waiting:
        new = _read(waiting.pop())[1] - found
        found |= new
        waiting += new
    return f"_{crc32(repr(sorted(_read(module)[0] for module in found)).encode()):x}"


@cache
def _read(path: Path) -> tuple[int, set[Path]]:
    """Return the checksum of a module's source, and the files of this package that it imports."""
    source, files = path.read_bytes(), list[Path]()
    for module, names in _IMPORT.findall(source):
        stem = _ROOT.joinpath(*module.decode().split("."))
        files += stem.with_suffix(".py"), stem / "__init__.py"
        if stem.is_dir():
            files += (stem / f"{name}.py" for name in re.findall(r"\w+", names.decode()))
    return crc32(source), set(filter(Path.is_file, files))
