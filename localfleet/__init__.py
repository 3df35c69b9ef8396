"""Real control planes, a hub and agents as child processes. Internal: its interface is `fleethub up`."""
