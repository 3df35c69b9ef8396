"""What an agent gets from the hub: its lease and its works in answer to a poll, and the manifests that those name."""
