"""Real control planes, a hub and agents as child processes. Internal: its interface is `fleethub up`."""

from fleet_api.errors import FleethubError


class LocalFleetError(FleethubError):
    """Something could not be fetched, started or stopped. The message says what to do about it."""
