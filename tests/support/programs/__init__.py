"""Real outside programs, started on loopback."""
