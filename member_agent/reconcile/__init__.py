"""The agent's control loop: it polls the hub for works, reconciles each one, and reports the results."""
