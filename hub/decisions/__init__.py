"""Pure functions from values to decisions, with the clock passed in. Nothing here reads or writes anything."""
