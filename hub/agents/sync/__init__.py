"""What an agent asks for: its lease, its work, manifests and requests. `fleet_api.protocol` has the messages."""
