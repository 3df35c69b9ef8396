"""Placements: submitting, previewing, steering and reading them, and the two tasks that deliver them."""
