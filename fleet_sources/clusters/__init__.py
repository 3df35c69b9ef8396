"""Reading a placement out of a running cluster, with kubectl."""
