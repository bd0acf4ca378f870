"""The parts of a scan detector, from a period's events to its incidents."""
