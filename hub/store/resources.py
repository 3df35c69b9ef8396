"""Placed resources: summing them up by binding, and settling which placement has an object that several want."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set

from sqlalchemy import bindparam, delete, exists, func, select, update
from sqlalchemy.orm import aliased

from fleet_api.reasons import Reason
from hub.store.rows import Projection, Values, computed, with_values
from hub.store.schema import BindingRow, PlacementRow, ResourceRow
from hub.store.sets import among, looked_up
from hub.store.transaction import Txn

# A placed resource of which nothing is known until its agent reports.
UNREPORTED: Values = {
    ResourceRow.pending: True,
    **dict.fromkeys([ResourceRow.applied, ResourceRow.available, ResourceRow.untrackable, ResourceRow.settling], False),
    **dict.fromkeys([ResourceRow.note, ResourceRow.reason, ResourceRow.failure_group]),
    **dict.fromkeys([ResourceRow.failing_since, ResourceRow.failing_revision, ResourceRow.desired_in]),
}
# What is known of the live object.
LIVE_OBJECT = (
    ResourceRow.last_applied,
    ResourceRow.unconfirmed,
    ResourceRow.uid,
    ResourceRow.origin,
    ResourceRow.other_images,
)
_FAILED = ResourceRow.reason.is_not(None)
_PERMANENT = ResourceRow.reason.in_([bindparam(each.name, each.value) for each in Reason if each.permanent])
_HOOK_FAILED = ResourceRow.reason == Reason.HOOK_FAILED.value
_STILL_RECONCILED = ResourceRow.reason == Reason.STILL_RECONCILED.value
_OTHERWISE_UNAVAILABLE = (_FAILED & ~_STILL_RECONCILED) | (ResourceRow.applied & ~ResourceRow.available)
# A Job's pod may crash until the Job's own backoffLimit, and a hook is not applied while it runs.
_CHANGE_CRASHES = (
    ResourceRow.reason == Reason.CRASH_LOOPING.value,
    # A later revision that leaves the workload alone still has that change. One that came during the loop may mend it.
    (ResourceRow.changed_in == BindingRow.revision)
    | ((ResourceRow.changed_in > 1) & (ResourceRow.failing_since > BindingRow.assigned_at)),
    ResourceRow.kind != "Job",
    ResourceRow.applied,
)
# A tombstone does not count: it waits for the applies, so it cannot succeed while one has failed for good.
# Nor does a resource that waits for an earlier step, which is the only kind to be unapplied without a note.
_CAN_STILL_SUCCEED = ResourceRow.desired.is_not(None) & (
    ResourceRow.pending | (~ResourceRow.applied & ResourceRow.note.is_not(None) & ~func.coalesce(_PERMANENT, False))
)


class ResourceCounts(Projection):
    """The counts of a binding's placed resources, named as the binding's columns that store them."""

    id = BindingRow.id
    resource_count = computed(func.count(ResourceRow.id))
    applied_count = computed(func.count().filter(ResourceRow.applied))
    available_count = computed(func.count().filter(ResourceRow.available))
    failed_count = computed(func.count().filter(_FAILED))
    apply_failed_count = computed(func.count().filter(_FAILED, ~ResourceRow.applied))
    untrackable = computed(func.count().filter(ResourceRow.untrackable) > 0)
    settling = computed(func.count().filter(ResourceRow.settling) > 0)
    crashed_after = computed(func.min(ResourceRow.failing_since - ResourceRow.changed_at).filter(*_CHANGE_CRASHES))
    stuck = computed((func.count().filter(_PERMANENT) > 0) & (func.count().filter(_CAN_STILL_SUCCEED) == 0))
    hook_failed = computed(func.count().filter(_HOOK_FAILED, ~ResourceRow.pending) > 0)
    awaits_takeover = computed(
        (func.count().filter(_STILL_RECONCILED) > 0) & (func.count().filter(_OTHERWISE_UNAVAILABLE) == 0)
    )
    note = computed(func.coalesce(func.min(ResourceRow.note).filter(_FAILED), func.min(ResourceRow.note), ""))


ITS_RESOURCES = looked_up(ResourceRow.binding_id, BindingRow.id)
_COUNTS = ResourceCounts.query().outerjoin_from(BindingRow, ResourceRow, ITS_RESOURCES).group_by(BindingRow.id)
_COUNTS = _COUNTS.where(among(BindingRow.id, "ids"))
_DELETE = delete(ResourceRow.__table__).where(among(ResourceRow.id, "ids"))
_Other = aliased(ResourceRow)
_SAME_OBJECT = _Other.member_id == ResourceRow.member_id, _Other.key == ResourceRow.key, _Other.id != ResourceRow.id
_CONTESTED = (
    ResourceRow.query()
    .where(among(ResourceRow.member_id, "member_ids"), among(ResourceRow.key, "keys"))
    .where(ResourceRow.blocked_by.is_not(None) | exists().where(*_SAME_OBJECT))
    .order_by(ResourceRow.id)
)
_RIVALS = select(PlacementRow.id, PlacementRow.name, PlacementRow.removal.is_not(None)).where(
    among(PlacementRow.id, "ids")
)
_YIELDED = select(BindingRow.id, BindingRow.yielded).where(among(BindingRow.id, "ids"), BindingRow.suspension.is_(None))


def count_resources(txn: Txn, binding_ids: Collection[int]) -> list[ResourceCounts]:
    txn.prefer_indexes(len(binding_ids))
    return list(txn.rows(_COUNTS, ids=list(binding_ids))) if binding_ids else []


def forget_reports(txn: Txn, member_id: int) -> None:
    failing = ResourceRow.member_id == member_id, ResourceRow.failure_group.is_not(None)
    txn.enqueue("placement", txn.scalars(select(ResourceRow.placement_id).where(*failing).distinct()), urgent=False)
    txn.execute(update(ResourceRow).where(ResourceRow.member_id == member_id).values(UNREPORTED))


def delete_resources(txn: Txn, ids: Iterable[int]) -> None:
    if listed := list(ids):
        txn.execute(_DELETE, ids=listed)


def settle_claims(txn: Txn, keys: Mapping[int, Set[str]]) -> dict[int, int]:
    """Look again at who has these objects, by member. Returns the member of each binding whose work has changed."""
    all_keys = list({key for some in keys.values() for key in some})
    found = txn.rows(_CONTESTED, member_ids=list(keys), keys=all_keys) if all_keys else ()
    if not (rows := [row for row in found if row.key in keys[row.member_id]]):
        return {}
    placements = txn.tuples(_RIVALS, ids=list({row.placement_id for row in rows}))
    names, contested = {id: name for id, name, _ in placements}, defaultdict(list)
    yielded = dict(txn.tuples(_YIELDED, ids=list({row.binding_id for row in rows})))
    for row in rows:
        contested[row.member_id, row.key].append(row)
    changes: dict[int, Values] = {}
    dropped = {id for rivals in contested.values() for id in _settle(_yielding(rivals, yielded), names, changes)}
    txn.update_guarded(ResourceRow, changes)
    delete_resources(txn, dropped)
    touched = [row for row in rows if row.id in changes or row.id in dropped]
    # An owner that has dropped the object yields it, or stops holding it, once it sees another claim.
    blockers = {values.get(ResourceRow.blocked_by) for values in changes.values()}
    owners = (id for id, name, is_removing in placements if is_removing or name in blockers)
    concerned = {row.placement_id for row in touched}.union(owners)
    txn.enqueue("placement", concerned, urgent=False)
    return {row.binding_id: row.member_id for row in touched}


def _yielding(rivals: Sequence[ResourceRow], yielded: Mapping[int, Sequence[str] | None]) -> Sequence[ResourceRow]:
    """The same rows, with a tombstone in place of each that is yielded, if another claims the object."""
    waiting = {row.id for row in rivals if row.key in (yielded.get(row.binding_id) or ())}
    if not any(row.desired and row.claims and row.id not in waiting for row in rivals):
        return rivals
    return [with_values(row, {ResourceRow.desired: None}) if row.id in waiting else row for row in rivals]


def _settle(rivals: Sequence[ResourceRow], placements: Mapping[int, str], changes: dict[int, Values]) -> list[int]:
    """Decides who owns a contested object: the earliest claim. Identical content shares it, and any other waits.

    Among copies from crds/, the latest claim owns it instead, since each `helm install` applies its own.

    Adds to `changes`, and returns the tombstones that must not delete it.
    """
    live = [row for row in rivals if row.desired and row.claims]
    owner = next((row for row in live if not row.blocked_by), live[0] if live else None)
    if owner and owner.from_crds:
        owner = [row for row in live if row.from_crds][-1]
    from_helm = {row.release for row in rivals if row.from_helm}
    for row in (each for each in rivals if each.release and each.release in from_helm and not each.from_helm):
        # Its release has moved here from another placement.
        changes[row.id] = {**changes.get(row.id, {}), ResourceRow.from_helm: True}
    dropped = []
    for row in rivals:
        if row.desired:
            blocker = placements[owner.placement_id] if row.claims and owner and row.desired != owner.desired else None
            if blocker != row.blocked_by:
                changes[row.id] = {**changes.get(row.id, {}), **UNREPORTED, ResourceRow.blocked_by: blocker}
        elif row.blocked_by or owner:
            dropped.append(row.id)
            if owner and row.claims and not row.blocked_by and (owner.blocked_by or not owner.uid):
                # The object stays, and with it what is known of it.
                inherited = {column: getattr(row, column.key) for column in LIVE_OBJECT}
                changes[owner.id] = {**changes.get(owner.id, {}), **UNREPORTED, **inherited}
    return dropped


def first_crashing_revision(txn: Txn, placement_id: int, deadline_seconds: float) -> int | None:
    """The earliest revision whose change to a workload was followed by a crash loop within the deadline."""
    in_time = ResourceRow.failing_since - ResourceRow.changed_at < deadline_seconds
    query = select(func.min(ResourceRow.changed_in)).join_from(ResourceRow, BindingRow)
    return txn.scalar(query.where(BindingRow.placement_id == placement_id, in_time, *_CHANGE_CRASHES))
