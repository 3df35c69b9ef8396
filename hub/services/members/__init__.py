"""Registering and reading members."""
