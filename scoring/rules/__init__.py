"""Matching on edge occurrences: direction, types, properties, time windows and groups."""
