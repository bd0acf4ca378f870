"""Rules: templates of which every match, or every group that meets a condition, is an alert."""
