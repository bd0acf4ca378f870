"""HTTP: the API, the console, metrics and health."""
