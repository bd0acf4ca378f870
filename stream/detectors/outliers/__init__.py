"""The outlier detector, which scores the matches of a template and alerts on the highest."""
