"""The API's operations that look into the detectors, the live graph and the archive."""
