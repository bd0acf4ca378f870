"""What a detector learns from earlier periods: expected counts, their spread, and usual scores."""
