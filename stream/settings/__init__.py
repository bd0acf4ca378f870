"""The configuration, as checked values. docs/configuration.md describes each key."""
