"""The agent that runs beside each member. Internal: its interface is the `fleethub-agent` command."""
