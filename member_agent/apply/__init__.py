"""Placing and withdrawing one object."""
