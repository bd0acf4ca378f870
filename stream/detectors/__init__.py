"""Detectors: each watches the live graph and reports incidents."""
