"""Runs the statistical model over each closed period, and stores what the model has learnt."""
