"""Events: their JSON form, their times, and batches of them in columns."""
