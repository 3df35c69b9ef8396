"""One round of a check: claim it, ask the endpoint about each member, and record the answers."""
