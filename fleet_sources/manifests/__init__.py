"""Reading manifests as kubectl does, and making them fit to place."""
