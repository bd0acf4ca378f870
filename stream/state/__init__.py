"""What the service keeps in its `state` folder. docs/state.md says what each failure does."""
