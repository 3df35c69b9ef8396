"""Applier and withdrawing one object."""
