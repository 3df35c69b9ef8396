"""Whether a placed object is available."""
