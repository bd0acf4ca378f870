"""Finds the matches of events that came too late, or too early, for what a rule has in memory.

`Backfill` notes their times, and now and then has a `Sweep` match those stretches of the archive in
order. `Told` keeps it from reporting anything twice.
"""
