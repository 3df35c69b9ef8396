"""Looking after the fleet as a whole."""
