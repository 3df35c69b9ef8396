"""Reading a chart's files, and fetching it and its dependencies. The hub is what renders it."""
