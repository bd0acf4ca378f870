"""The program's entry, for `graphvigil` and `python -m graphvigil`."""

import gc
import os
import signal
import sys


def main() -> None:
    """Run the command line. A service that is still loading has yet to read its configuration, so
    a SIGHUP has nothing to do then, and must not kill it."""
    if "run" in sys.argv[1:3]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    gc.set_threshold(50_000)  # the libraries and the graph are many objects, and make no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our own threads already use every core
    from graphvigil import cli

    try:
        cli.main()
    finally:
        gc.freeze()  # the interpreter would walk them all once more as it exits


if __name__ == "__main__":
    main()
