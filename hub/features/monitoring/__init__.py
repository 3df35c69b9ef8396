"""Watching the fleet: its overview, its event log and its gauges."""
