"""Submitting, steering and reading placements."""
