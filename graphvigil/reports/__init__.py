"""Presents results: as HTML pages, as plots, and as tables, CSV or JSON on standard output."""
