"""What holds a rollout: freezes, checks and the endpoints that they ask. `check_task/` measures a check."""
