"""Running the real Helm on one chart for one member, without its credentials. Nothing here knows the database."""
