"""Reads what users hand in: configurations, tables and event files."""
