"""Reads what users bring: tables in files, data frames and graphs, and the configuration."""
