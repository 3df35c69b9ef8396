"""Finding a placement and its parts, and checking that a caller may change it."""

from __future__ import annotations

from sqlalchemy import bindparam, or_, select

from fleet_api.base import LENIENT
from fleet_api.spec.placement import PlacementSpec
from hub.errors import ForbiddenError, NotFoundError
from hub.rollout.removals import RemovalState
from hub.services.access.caller import Caller
from hub.store import blobs
from hub.store.keys import identity_of
from hub.store.memo import Memo
from hub.store.schema import bindings, members, placements, revisions
from hub.store.transaction import Record, Txn

_NAMED = select(placements).where(placements.c.name == bindparam("name"))
_LOCKED = _NAMED.with_for_update(key_share=True)
_REVISION = select(revisions, revisions.c.id.label("revision_id")).where(
    revisions.c.placement_id == bindparam("placement_id"), revisions.c.number == bindparam("number")
)
_specs = Memo[PlacementSpec](256)


def placement_or_none(txn: Txn, name: str, *, lock: bool = False) -> Record:
    return txn.first(_LOCKED if lock else _NAMED, name=name)


def find_placement(txn: Txn, name: str, *, lock: bool = False) -> Record:
    row = placement_or_none(txn, name, lock=lock)
    if row is None:
        raise NotFoundError(f"There is no placement named {name}. See fleethub list.")
    return row


def find_revision(txn: Txn, placement: Record, number: int) -> Record:
    row = txn.first(_REVISION, placement_id=placement.id, number=number)
    if row is None:
        raise NotFoundError(f"{placement.name} has no revision {number}. See fleethub history {placement.name}.")
    return row


def load_spec(txn: Txn, digest: str) -> PlacementSpec:
    """The result is shared: copy it to change it."""
    return _specs.get(digest, lambda: PlacementSpec.model_validate(blobs.load_value(txn, digest), context=LENIENT))


def require_control(txn: Txn, caller: Caller, placement: Record) -> None:
    """All that the placement touches now must be in scope too, or replacing it would prune beyond the limit."""
    caller.require_placement(placement.name)
    own = bindings.c.placement_id == placement.id
    if caller.scope.members is not None:
        bound = txn.scalars(select(members.c.name).join_from(bindings, members).where(own))
        named = load_spec(txn, placement.spec).policy.cluster_names
        caller.require_members([*bound, *named])
        confined = placement.member_scope is not None and set(placement.member_scope) <= set(caller.scope.members)
        if not (bound or named or confined):
            raise ForbiddenError(
                f"The token {caller.name} is limited to members, and {placement.name} is on none yet but may select "
                "others. Ask an admin to change it."
            )
    if caller.scope.namespaces is not None:
        given, rendered = (select(column).where(own) for column in (bindings.c.revision, bindings.c.rendered_revision))
        number = revisions.c.number
        in_use = or_(number == placement.revision, number.in_(given), number.in_(rendered))
        query = select(revisions.c.namespaces).where(revisions.c.placement_id == placement.id, in_use)
        for namespaces in txn.scalars(query):
            caller.require_namespaces(namespaces)
        waiting = RemovalState.model_validate(placement.removal or {})
        keys = {key for group in (*waiting.held, *waiting.confirmed) for key in group.keys}
        caller.require_namespaces(sorted({identity_of(key).namespace for key in keys}))


def has_control(txn: Txn, caller: Caller, placement: Record) -> bool:
    try:
        require_control(txn, caller, placement)
    except ForbiddenError:
        return False
    return True


def lock_for_change(txn: Txn, caller: Caller, name: str) -> Record:
    caller.require_placement(name)
    placement = find_placement(txn, name, lock=True)
    require_control(txn, caller, placement)
    return placement
