"""What people ask about gates: endpoints, freezes and the results of checks."""
