"""Refuses a Python or a platform for which a dependency has no wheel, before anything is fetched.

`make` runs this file, and pip loads it as a hook. It must parse on any Python 3.
"""

import platform
import sys

SUPPORTED = (
    "graphvigil runs on CPython 3.11 to 3.14, on Linux with glibc (x86-64 or ARM64) and on macOS."
)


def obstacle(version, implementation, system, machine, libc, pinned):
    """Why it cannot be installed there, or None. `pinned` means with constraints.txt."""
    if implementation != "CPython" or version < (3, 11):
        return "This is {} {}.{}. Name another, as in `make PYTHON=python3.13`.".format(
            implementation, *version
        )
    if version > (3, 14):
        return "OR-Tools has no wheel for later ones. Name one, as in `make PYTHON=python3.13`."
    if system not in ("Linux", "Darwin"):
        return "Its state needs POSIX file locks. On Windows, use WSL or the Dockerfile."
    if machine not in ("x86_64", "aarch64", "arm64") or (system == "Linux" and libc != "glibc"):
        return "Numba has no wheel for this processor or C library. Use the Dockerfile."
    if (system, machine) == ("Darwin", "x86_64") and (pinned or version > (3, 13)):
        return "An Intel Mac needs an older Numba: use `pip install .`, with Python 3.13 or before."
    return None


def check(pinned):
    """Exit with a message, unless it can be installed here."""
    python = sys.version_info[:2], platform.python_implementation()
    why = obstacle(*python, platform.system(), platform.machine(), platform.libc_ver()[0], pinned)
    if why:
        sys.exit(SUPPORTED + " " + why)


def get_metadata_hook():
    """What Hatchling asks of a hook's file."""
    from hatchling.metadata.plugin.interface import MetadataHookInterface

    class Platforms(MetadataHookInterface):
        def update(self, metadata):
            check(pinned=False)
            systems = "POSIX :: Linux", "MacOS"
            metadata["classifiers"] = ["Operating System :: " + name for name in systems]

    return Platforms


if __name__ == "__main__":
    check(pinned=True)
