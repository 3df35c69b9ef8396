"""What an agent tells the hub: reports on its work, facts, surveys and answers."""
