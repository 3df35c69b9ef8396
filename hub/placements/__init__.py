"""What people do with placements: submit, preview, act on and read them."""
