"""Removals: predicting what a change takes away, holding a large one, and confirming it."""
