"""What the hub does, as functions over a transaction, shared by routes, pages and tasks."""
