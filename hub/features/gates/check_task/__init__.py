"""One round of a check: load it, ask the endpoint about each member, and record the answers."""
