"""The one error that the local fleet shows to its user."""


class LocalFleetError(Exception):
    """Something could not be fetched, started or stopped. The message says what to do about it."""
