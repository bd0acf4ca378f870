"""Counts events into periods, closes each period, and hands it over as a `Reading`."""
