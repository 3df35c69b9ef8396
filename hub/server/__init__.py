"""Putting the parts together as processes: the hub and the worker."""
