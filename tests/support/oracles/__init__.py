"""Slow, obvious twins of the fast paths, and random problems to compare them on."""
