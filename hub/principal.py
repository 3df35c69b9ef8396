"""Who is calling, and the limits of their role and scope. How they proved it is no concern here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from fleet_api.models.members import CallerKind, Role, Scope
from hub.errors import ForbiddenError

_RANKS = {"viewer": 0, "deployer": 1, "admin": 2}


def within(globs: Sequence[str] | None, name: str) -> bool:
    return globs is None or any(fnmatchcase(name, glob) for glob in globs)


def within_limits(limits: Sequence[Sequence[str]], namespace: str) -> bool:
    """Whether every list of globs allows it. The empty namespace stands for all, and for what is cluster-scoped."""
    return all(namespace and within(globs, namespace) for globs in limits)


class Rights(NamedTuple):
    role: Role
    scope: Scope


def strongest_first(rights: Iterable[Rights]) -> tuple[Rights, ...]:
    return tuple(sorted(rights, key=lambda each: (-_RANKS[each.role], len(each.scope.to_json()))))


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role
    scope: Scope = field(default_factory=Scope)
    kind: CallerKind = "token"
    subject: str | None = None
    aliases: frozenset[str] = frozenset()
    """Other names of the person who is calling, such as an email address, in lower case."""
    grants: tuple[str, ...] = ()
    other_rights: tuple[Rights, ...] = ()
    """The rights of weaker grants. They stay apart, or one team's placements could reach another's namespaces."""
    readable: tuple[Scope, ...] | None = None
    """A private caller reads only what one of these scopes covers. None lets the caller read everything."""

    @property
    def private(self) -> bool:
        return self.readable is not None

    @property
    def names(self) -> frozenset[str]:
        return self.aliases | {self.name.casefold()}

    def narrowed(self, check: Callable[[Principal], object]) -> Principal:
        """A copy with only the rights under which `check` raises no ForbiddenError, or with all if none passes."""
        if not self.other_rights:
            return self
        passing = []
        for rights in (Rights(self.role, self.scope), *self.other_rights):
            with contextlib.suppress(ForbiddenError):
                check(replace(self, role=rights.role, scope=rights.scope, other_rights=()))
                passing.append(rights)
        if not passing:
            return self
        return replace(self, role=passing[0].role, scope=passing[0].scope, other_rights=tuple(passing[1:]))

    def __str__(self) -> str:
        # A job's name starts with its kind already.
        return f"{self.kind} {self.name.removeprefix('job/') if self.kind == 'job' else self.name}"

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
        """Refuse namespaces outside the caller's scope. The empty name stands for cluster-scoped objects."""
        if self.scope.namespaces is not None and "" in namespaces:
            raise ForbiddenError(
                f"The {self} is limited to namespaces, and the placement holds a cluster-scoped object, "
                "such as a Namespace, CRD or ClusterRole, or one whose namespace is a variable. "
                "Ask an admin to place that."
            )
        self._require_within("namespace", self.scope.namespaces, namespaces)

    def _require_within(self, noun: str, globs: Sequence[str] | None, names: Iterable[str]) -> None:
        for name in names:
            if globs and not within(globs, name):
                raise ForbiddenError(f"The {self} may not use the {noun} {name}, only {', '.join(globs)}.")
