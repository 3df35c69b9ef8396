"""Proving who is calling, and checking what they may change."""
