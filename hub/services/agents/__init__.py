"""The hub's side of the agent protocol, and the placed resources that it keeps."""
