"""Backups, and holding delivery after one is restored."""
