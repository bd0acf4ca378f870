"""Builds the input of a one-off scan from tables: the graph, the time periods, and the observed and
expected counts."""
