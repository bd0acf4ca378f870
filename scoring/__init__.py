"""Subgraph outliers on arrays: templates, matching and the margin LP. No I/O."""
