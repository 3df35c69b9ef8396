"""The chart task: Helm's part of a rollout, on threads of its own."""
