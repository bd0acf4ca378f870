"""Feeds a template's matcher from the archive. Rule and outlier detectors share this."""
