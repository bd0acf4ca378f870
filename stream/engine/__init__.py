"""The engine, which applies batches of events to the live graph and its detectors, and returns
alerts. It does no I/O and reads no clock."""
