"""Finds the clusters whose counts exceed the baseline, tests them, and follows open incidents."""
