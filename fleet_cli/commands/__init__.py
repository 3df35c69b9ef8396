"""The subcommands. `main` imports only the module of the one that runs."""
