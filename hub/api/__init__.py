"""The HTTP routes: each checks access, calls a service and returns its result."""
