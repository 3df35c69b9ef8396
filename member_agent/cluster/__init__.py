"""Talking to the member's API server."""
