"""A person or program with a token, and the limits of its role and scope."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from sqlalchemy import bindparam, or_, select

from fleet_api.models.members import Role, Scope
from hub.errors import ForbiddenError, UnauthenticatedError
from hub.store.schema import tokens
from hub.store.transaction import Record, Txn

_RANKS = {"viewer": 0, "deployer": 1, "admin": 2}
IS_THIS_TOKEN = (
    tokens.c.hash == bindparam("token_hash"),
    or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > bindparam("now")),
)
_TOKEN = select(tokens).where(*IS_THIS_TOKEN)


def hash_token(token: str) -> str:
    """Tokens are long and random, so a fast hash is enough."""
    return hashlib.sha256(token.encode()).hexdigest()


def unknown_token() -> UnauthenticatedError:
    return UnauthenticatedError("The token is unknown, expired or revoked. Ask an admin of this hub for a new one.")


def within(globs: Sequence[str] | None, name: str) -> bool:
    return globs is None or any(fnmatchcase(name, glob) for glob in globs)


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    scope: Scope = field(default_factory=Scope)

    def has(self, role: Role) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise ForbiddenError(f"This needs the role {role}, and the token {self.name} has the role {self.role}.")

    def require_placement(self, name: str) -> None:
        self.require("deployer")
        self._require_within("placement", self.scope.placements, [name])

    def require_members(self, names: Iterable[str]) -> None:
        self._require_within("member", self.scope.members, names)

    def require_namespaces(self, namespaces: Sequence[str]) -> None:
        """The empty name stands for cluster-scoped objects."""
        if self.scope.namespaces is not None and "" in namespaces:
            raise ForbiddenError(
                f"The token {self.name} is limited to namespaces, and the placement holds a cluster-scoped object, "
                "such as a Namespace, CRD or ClusterRole. Ask an admin to place that."
            )
        self._require_within("namespace", self.scope.namespaces, namespaces)

    def _require_within(self, noun: str, globs: Sequence[str] | None, names: Iterable[str]) -> None:
        for name in names:
            if globs and not within(globs, name):
                raise ForbiddenError(f"The token {self.name} may not use the {noun} {name}, only {', '.join(globs)}.")


def find_token(txn: Txn, token: str) -> Record:
    row = txn.first(_TOKEN, token_hash=hash_token(token), now=txn.now)
    if row is None:
        raise unknown_token()
    return row


def authenticate(txn: Txn, token: str) -> Caller:
    row = find_token(txn, token)
    if row.member_id is not None:
        raise ForbiddenError("This is a member's token, which only its agent can use.")
    return Caller(row.name, row.role, Scope.model_validate(row.scope))
