"""The language of templates and conditions, which rules and outliers share."""
