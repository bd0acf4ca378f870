"""Batches in, alerts out. No I/O and no clock."""
