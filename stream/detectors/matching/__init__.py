"""Passes archived events to the matcher that finds a template's matches. Rule and outlier detectors
share this code."""
