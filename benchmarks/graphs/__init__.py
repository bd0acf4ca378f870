"""Benchmarks of matching, rules and outliers in graphs."""
