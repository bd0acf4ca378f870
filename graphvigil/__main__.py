"""The program's entry, for `graphvigil` and `python -m graphvigil`."""

import signal
import sys


def main() -> None:
    """Run the command line. A service that is still loading has yet to read its configuration, so
    a SIGHUP has nothing to do then, and must not kill it."""
    if "run" in sys.argv[1:3]:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    from graphvigil import cli

    cli.main()


if __name__ == "__main__":
    main()
