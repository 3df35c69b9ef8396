"""The SQL schema, transactions and sealed manifests."""
