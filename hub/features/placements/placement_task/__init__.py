"""The placement task: choose members, judge removals, take a step of the rollout, and save the status."""
