"""Members: registering them, choosing among them, and asking their agents."""
