"""Ordered inputs: how far each has come in time and position, and their merge by time."""
