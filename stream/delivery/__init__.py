"""Carries committed alerts from the outbox to the receivers."""
