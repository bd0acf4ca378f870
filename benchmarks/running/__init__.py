"""Benchmarks of the running service, and of getting events and tables into it."""
