"""The hub. Internal: programs use `fleet_api`, the HTTP API or the command line."""
