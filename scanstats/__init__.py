"""Scan statistics on arrays: scores, search, significance and expected counts. No I/O."""
