"""Who is calling, and the limits of their role and scope. How they proved it is no concern here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from fleet_api.models.members import Role, Scope
from hub.errors import ForbiddenError

_RANKS = {"viewer": 0, "deployer": 1, "admin": 2}


def within(globs: Sequence[str] | None, name: str) -> bool:
    return globs is None or any(fnmatchcase(name, glob) for glob in globs)


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role
    scope: Scope = field(default_factory=Scope)
    kind: str = "token"
    """What a refusal calls it."""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    def has(self, role: Role) -> bool:
        return _RANKS[self.role] >= _RANKS[role]

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise ForbiddenError(f"This needs the role {role}, and the {self} has the role {self.role}.")

    def require_placement(self, name: str) -> None:
        self.require("deployer")
        self._require_within("placement", self.scope.placements, [name])

    def require_members(self, names: Iterable[str]) -> None:
        self._require_within("member", self.scope.members, names)

    def require_namespaces(self, namespaces: Sequence[str]) -> None:
        """The empty name stands for cluster-scoped objects."""
        if self.scope.namespaces is not None and "" in namespaces:
            raise ForbiddenError(
                f"The {self} is limited to namespaces, and the placement holds a cluster-scoped object, "
                "such as a Namespace, CRD or ClusterRole. Ask an admin to place that."
            )
        self._require_within("namespace", self.scope.namespaces, namespaces)

    def _require_within(self, noun: str, globs: Sequence[str] | None, names: Iterable[str]) -> None:
        for name in names:
            if globs and not within(globs, name):
                raise ForbiddenError(f"The {self} may not use the {noun} {name}, only {', '.join(globs)}.")
