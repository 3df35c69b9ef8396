"""What "large" means where neither the placement nor the hub sets `confirm`. Routine changes must not be large."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from fleet_api.identity import Identity
from hub.decisions.status.removals import STATEFUL_SETS, is_over_a_quarter

_REPLACEABLE = ("/ConfigMap/", "/Secret/")
# Where an object that names no namespace goes when `-n` is forgotten.
_DEFAULT_NAMESPACE = "default"


@dataclass(frozen=True, slots=True)
class Loss:
    """What one member loses, apart from the ConfigMaps and Secrets that are replaced."""

    keys: frozenset[str]
    had: int
    """How many objects the member has, counting those that it loses."""
    gained: frozenset[str]


@lru_cache(64)
def replaced(dropped: frozenset[str], gained: frozenset[str]) -> frozenset[str]:
    """The dropped ConfigMaps and Secrets that have a successor: a new one of the same kind, in the same namespace.

    Each new one stands for one old one, and first for one whose name differs only in a suffix, such as a hash.
    """
    old = sorted(key for key in dropped if key.startswith(_REPLACEABLE))
    new = [key for key in gained if key.startswith(_REPLACEABLE)]
    places, stems = Counter(map(_place, new)), Counter(map(_stem, new))
    found = []
    for key in sorted(old, key=lambda key: _stem(key) not in stems):
        if places[_place(key)]:
            places[_place(key)] -= 1
            found.append(key)
    return frozenset(found)


def is_large_by_default(losses: Iterable[Loss], placed_count: int) -> bool:
    """Whether these losses, out of so many placed resources across the fleet, should wait for a person."""
    members = Counter(loss for loss in losses if loss.keys)
    if any(key.startswith(STATEFUL_SETS) for loss in members for key in loss.keys):
        return True
    if any(_loses_its_namespace(loss) for loss in members):
        return True
    if all(len(loss.keys) == 1 < loss.had for loss in members):
        return False
    return is_over_a_quarter(sum(len(loss.keys) * number for loss, number in members.items()), placed_count)


def _loses_its_namespace(loss: Loss) -> bool:
    """Whether an object moves to the default namespace. Beside many CRDs and ClusterRoles, that would look small."""
    moved = (Identity.parse(key)._replace(namespace=_DEFAULT_NAMESPACE).key for key in loss.keys)
    return bool(loss.gained) and not loss.gained.isdisjoint(moved)


def _place(key: str) -> str:
    """The kind and the namespace."""
    return key.rpartition("/")[0]


def _stem(key: str) -> tuple[str, str]:
    place, _, name = key.rpartition("/")
    return place, name.rsplit("-", 1)[0]
