"""The archive: every event that has been accepted, in compressed columns.

An event's *position* is its number in the order of acceptance. Events are stored in *segments*,
which lie on a *shelf*. `Archive` writes them, and a `View` reads them by position or by time.
"""
