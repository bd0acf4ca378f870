"""The program's entry, for `graphvigil` and `python -m graphvigil`."""

import gc
import os
import signal
import sys


def main() -> None:
    """Set up the process and run the command line. SIGHUP asks a service to reload. One that is
    still starting must ignore it, and not die of it."""
    if "run" in sys.argv[1:3]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    gc.disable()  # until `_loaded`, since the libraries are many objects and make no garbage
    gc.set_threshold(50_000)  # as is the graph
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads already use every core
    from graphvigil import cli

    try:
        cli.main(obj=_loaded)
    finally:
        gc.freeze()  # the interpreter would walk them all once more as it exits


def _loaded(*, computes: bool) -> None:
    """Finish setting up the process, now that a command's code is imported. A command that
    `computes` uses kernels."""
    if computes:
        from graphvigil.runtime.startup import start_numba

        start_numba()
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    main()
