"""Names for tests that share a cluster or a server."""

import uuid


def unique(prefix="t"):
    """A DNS label that no other test uses."""
    return f"{prefix}-{uuid.uuid4().hex[:8]}"
