"""The order that `dependsOn` gives on each member: a placement arrives after what it depends on, and leaves before."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import or_, select

from fleet_api.spec.dependencies import Dependency
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.conditions import NO_SUCH_PLACEMENT
from hub.decisions.status.bindings import BindingStatus
from hub.store.bindings import binding_statuses
from hub.store.placements import IS_UNPLANNED, placement_or_none
from hub.store.schema import BindingRow, DependencyRow, MemberRow, PlacementRow
from hub.store.transaction import Txn

DEPENDENTS_FIRST = "the placements that depend on it to leave first"

# The change that takes a placement off a member may reach its dependent a moment later.
_MAY_BE_LEAVING = or_(
    BindingRow.deselected_by.is_not(None), MemberRow.removing, PlacementRow.deleted_at.is_not(None), IS_UNPLANNED
)
_STANDSTILLS = {
    "AwaitingApproval": "waits for an approval",
    "Paused": "is paused",
    "Halted": "has halted",
    "Waiting": "waits for an earlier stage, a timed wait, a check, a window or a freeze",
}


def unmet_dependencies(txn: Txn, spec: PlacementSpec, bindings: Sequence[BindingStatus]) -> dict[int, str]:
    """By member id, the first placement in dependsOn that is not available there, then a colon and the cause."""
    unmet: dict[int, str] = {}
    for dependency in spec.dependencies:
        needed = placement_or_none(txn, dependency.name)
        there = {each.row.member_id: each for each in binding_statuses(txn, needed.id)} if needed else {}
        for row in (each.row for each in bindings if each.row.member_id not in unmet):
            binding = there.get(row.member_id)
            if row.awaits_dependencies:
                # It has run there before, so it waits only for what the member is about to be given back.
                returns = binding and binding.row.revision and not binding.row.withdrawn
                cause = _why_unavailable(binding) if binding and returns else None
            else:
                cause = _why_unmet(dependency, needed, binding)
            if cause:
                unmet[row.member_id] = f"{dependency.name}: {cause}"
    return unmet


def _why_unmet(dependency: Dependency, needed: PlacementRow | None, binding: BindingStatus | None) -> str | None:
    if needed is None or needed.deleted_at is not None:
        return NO_SUCH_PLACEMENT if needed is None else "it is being deleted"
    is_planned = needed.observed_generation == needed.generation
    if is_planned and not (binding and binding.selected):
        return "it does not select that member"
    if binding and binding.selected and binding.row.revision and dependency.revision == "Any":
        return _why_unavailable(binding)
    if binding and is_planned and binding.has(needed.revision):
        return _why_unavailable(binding)
    standstill = _STANDSTILLS.get(needed.rollout.state) if is_planned else None
    return f"its revision {needed.revision} {standstill or 'has yet to reach that member'}"


def _why_unavailable(binding: BindingStatus) -> str | None:
    if binding.available:
        return None
    if binding.row.suspension:
        return "it is suspended there"
    return f"its revision {binding.row.revision} {'is failing' if binding.failing else 'is not available yet'}"


def members_with_leaving_dependents(txn: Txn, placement: PlacementRow, members: Collection[str]) -> set[str]:
    """Of these members, those that still have a copy of a dependent which is on its way out too.

    A dependent that stays holds nothing back, or the placement could never be deleted.
    """
    if not members:
        return set()
    copies = select(MemberRow.name).select_from(DependencyRow).join(PlacementRow).join(BindingRow).join(MemberRow)
    is_placed = BindingRow.built_revision.is_not(None), ~BindingRow.abandon
    query = copies.where(DependencyRow.needs == placement.name, *is_placed, _MAY_BE_LEAVING)
    return set(txn.scalars(query.distinct())).intersection(members)


def wake_dependencies(txn: Txn, placement: PlacementRow) -> None:
    """Has the placements that this one depends on planned again, since they may wait for it to leave."""
    needs = select(DependencyRow.needs).where(DependencyRow.placement_id == placement.id)
    txn.enqueue("placement", txn.scalars(select(PlacementRow.id).where(PlacementRow.name.in_(needs))), urgent=False)
