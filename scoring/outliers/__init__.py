"""Finds a template's matches in a simple graph, and scores how much each stands out."""
