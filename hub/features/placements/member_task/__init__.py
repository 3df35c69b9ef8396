"""The member task, for a batch of members: `load` what they should have, `build` it, and `commit` it as work."""
