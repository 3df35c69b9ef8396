"""Finding out why a placement fails: asking a member, the evidence that was kept, and searching the fleet."""
