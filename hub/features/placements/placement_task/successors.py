"""Placements that are about to take over a deleted placement's releases, as after a rename."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import exists, select

from fleet_api.spec.placement import PlacementSpec
from hub.store.placements import load_spec
from hub.store.schema import BindingRow, MemberRow, PlacementRow
from hub.store.transaction import Txn

RECHECK_SECONDS = 1
_UNSCHEDULED = PlacementRow.observed_generation != PlacementRow.generation
_AWAITED = (
    BindingRow.placement_id == PlacementRow.id,
    BindingRow.deselected_by.is_(None),
    BindingRow.built_revision.is_distinct_from(PlacementRow.revision),
)


def awaited_successors(txn: Txn, spec: PlacementSpec, members: Collection[str]) -> dict[str, str]:
    """By member, what its withdrawal waits for. Without the wait, the release would be deleted and installed again."""
    releases, waits = _releases(spec), dict[str, str]()
    under_way = PlacementRow.query().where(PlacementRow.deleted_at.is_(None), _UNSCHEDULED | exists().where(*_AWAITED))
    for other in txn.rows(under_way) if releases and members else ():
        if shared := releases & _releases(load_spec(txn, other.spec)):
            selected = select(MemberRow.name).select_from(PlacementRow).join(BindingRow).join(MemberRow)
            scheduled = other.observed_generation == other.generation
            names = txn.scalars(selected.where(PlacementRow.id == other.id, *_AWAITED)) if scheduled else members
            waits |= dict.fromkeys(names, f"another placement, which is about to take over the release {min(shared)}")
    return {member: cause for member, cause in waits.items() if member in members}


def _releases(spec: PlacementSpec) -> set[str]:
    return {f"{each.namespace}/{each.release_name}" for each in spec.helm_sources}
