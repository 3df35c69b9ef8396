"""The hub's refusals, each with the HTTP status that it is reported as."""

from fleet_api.errors import FleethubError


class RefusedError(FleethubError):
    status = 400


class UnauthenticatedError(RefusedError):
    status = 401


class MissingTokenError(UnauthenticatedError):
    """The request carries no token and no session."""


class SessionEndedError(UnauthenticatedError):
    """The caller's session is over. The route adds advice, which needs the hub's address from the request."""


class ForbiddenError(RefusedError):
    status = 403


class NotFoundError(RefusedError):
    status = 404


class ConflictError(RefusedError):
    status = 409


class RolledBackError(ConflictError):
    """The content was rolled back automatically before."""


class StaleError(RefusedError):
    status = 412


class UnknownReferenceError(RefusedError):
    """A submission refers to a manifest that it has to send."""

    status = 424


class RateLimitedError(RefusedError):
    status = 429

    def __init__(self, cause: str, seconds: int) -> None:
        super().__init__(f"{cause} Try again in {seconds} s.")
        self.seconds = seconds


class UnsupportedError(RefusedError):
    status = 501


class UnavailableError(RefusedError):
    status = 503


class LockTimeoutError(UnavailableError):
    """Another transaction has kept a row locked for longer than this one would wait."""


class ReplacedError(UnavailableError):
    """The database now belongs to another hub than the one that this process opened."""
