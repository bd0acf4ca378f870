"""The state: all that the service stores, in a folder or in PostgreSQL. docs/state.md says what
each failure does to it."""
