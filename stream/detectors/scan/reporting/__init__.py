"""Turns the clusters of a period into incidents, alerts, pictures and epidemic curves."""
