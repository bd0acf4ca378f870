"""From tables to a study: the map, periods, counts and expected counts of a one-off scan."""
