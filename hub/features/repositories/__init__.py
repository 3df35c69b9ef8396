"""Git repositories that the hub follows: their settings, fetching them, and the task that syncs them."""
