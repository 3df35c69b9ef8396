"""Members: registering them, choosing among them, asking their agents, and noticing their silence."""
