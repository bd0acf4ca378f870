"""Finds the matches of events that came too late, or too early, for a rule's live matcher.

`Backfill` notes the events' times, and now and then has a `Sweep` match those time ranges of the
archive in order. `Told` remembers what was reported, so that nothing is reported twice.
"""
