"""Where events come from, and how they are merged by time."""
