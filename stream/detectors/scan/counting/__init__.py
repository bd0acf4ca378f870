"""Counts a scan's events into time periods, decides when each period is complete, and hands its
counts and graph to the analysis."""
