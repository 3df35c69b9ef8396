"""The limits on input. Each is set well above real use."""

MAX_REQUEST_BYTES = 128 * 1024 * 1024
"""A request body after decompression, and all the input of one placement."""
MAX_OBJECTS = 20_000
MAX_DEPTH = 200
"""Nesting within one manifest."""
MAX_ALIAS_NODES = 1_000_000
"""Nodes that YAML aliases may add to one input."""
MAX_VALUES = 5_000_000
"""Scalars, lists and mappings in one input. A few bytes can make one, so the size limit does not bound memory."""
