"""What the hub does, with one folder for each feature. A feature holds its own background task."""
