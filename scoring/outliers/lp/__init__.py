"""The max-margin linear program (LP) that scores one match: its pairs, bounds and solution."""
