"""The service: events in, a live graph, detectors, alerts out."""
