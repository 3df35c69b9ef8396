"""What is failing now: one by one, grouped by cause, and trying it again."""
