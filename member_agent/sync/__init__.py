"""Following the hub: the lease, works, reports and surveys."""
