"""How an override fails. No message here may quote a value, since it could be a Secret's."""

from fleet_api.errors import FleethubError


class PatchError(FleethubError):
    """What went wrong inside one rule, for `tailor` to put in context."""


class OverrideError(FleethubError):
    """A rule that cannot be carried out. `cause` names no member, so that equal failures can be grouped."""

    def __init__(self, member: str, cause: str) -> None:
        super().__init__(f"{member}: {cause}")
        self.cause = cause
