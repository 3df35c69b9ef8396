"""The `fleethub` command."""
