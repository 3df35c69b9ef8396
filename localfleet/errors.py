"""The one error that the local fleet shows to its user."""

from fleet_api.errors import FleethubError


class LocalFleetError(FleethubError):
    """Something could not be fetched, started or stopped. The message says what to do about it."""
