"""Predicting what a change takes away, and what it does to the choice of members."""

from __future__ import annotations

from collections.abc import Sequence
from collections.abc import Set as AbstractSet

from sqlalchemy import select

from fleet_api.models.removals import Impact, MemberPreview, MemberPreviewRequest, Removal, SelectionChange
from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import count, some
from hub.rollout import removals
from hub.rollout.removals import MemberObjects
from hub.services.members.presence import find_member
from hub.services.placements.bindings import load_standings
from hub.services.placements.contents import Contents, contents_of
from hub.services.placements.decisions import choose_members, policy_digest
from hub.services.placements.lookup import find_revision, load_spec
from hub.services.placements.removals import describe_removal, load_inventories, outlook, present_outlook, removal_state
from hub.store.schema import bindings, placements
from hub.store.transaction import Record, Txn


def predict(
    txn: Txn, placement: Record, spec: PlacementSpec, contents: Contents, scope: Sequence[str] | None
) -> Impact:
    """Of giving the placement this spec and these contents."""
    latest = contents_of(txn, find_revision(txn, placement, placement.revision))
    same_policy = placement.scheduled_policy == policy_digest(txn, spec, scope)
    if same_policy and latest.overrides == contents.overrides and latest.entries.keys() <= contents.entries.keys():
        return Impact()
    standings = load_standings(txn, placement.id)
    current = selected = {each.row.member for each in standings if each.selected}
    fulfilled = placement.fulfilled
    if not same_policy:
        choice = choose_members(txn, placement.name, placement, spec, scope, standings)[0]
        selected, fulfilled = set(choice.selected), choice.fulfilled
    inventories = load_inventories(txn, placement)
    staying = selected if selected or fulfilled else {each.member for each in inventories}
    before, after = present_outlook(placement, inventories, latest), outlook(inventories, contents, staying)
    planned = placement.scheduled_policy is not None
    return Impact(
        selection=_selection_change(current, selected, fulfilled) if planned and selected != current else None,
        removal=_added_removal(txn, placement, spec, before, after),
    )


def predict_deletion(txn: Txn, placement: Record) -> Removal | None:
    after = [each.towards(None) for each in load_inventories(txn, placement)]
    before = [MemberObjects(each.member, each.placed, each.placed) for each in after]
    return _added_removal(txn, placement, load_spec(txn, placement.spec), before, after)


def preview_member(txn: Txn, name: str, change: MemberPreviewRequest) -> MemberPreview:
    member = find_member(txn, name)
    labels = {key: value for key, value in {**member.labels, **change.labels}.items() if value is not None}
    bound = select(placements).join_from(placements, bindings).where(bindings.c.member_id == member.id)
    found = []
    for placement in txn.all(bound.where(placements.c.deleted_at.is_(None)).order_by(placements.c.name)):
        spec = load_spec(txn, placement.spec)
        leaves = change.delete_workloads or (change.draining and spec.policy.placement_type != "PickFixed")
        if not (leaves or spec.overrides):
            continue
        latest = contents_of(txn, find_revision(txn, placement, placement.revision))
        inventories = load_inventories(txn, placement)
        before = present_outlook(placement, inventories, latest)
        after = [
            each.towards(None if leaves else latest, labels) if each.member == name else objects
            for each, objects in zip(inventories, before, strict=True)
        ]
        if removal := _added_removal(txn, placement, spec, before, after):
            found.append(removal)
    return MemberPreview(removals=found)


def _added_removal(
    txn: Txn, placement: Record, spec: PlacementSpec, before: Sequence[MemberObjects], after: Sequence[MemberObjects]
) -> Removal | None:
    """What is lost in `after` that was not on its way out already."""
    pairs = zip(before, after, strict=True)
    added = removals.grouped({old.member: (old.placed & old.wanted) - new.wanted for old, new in pairs})
    if not added:
        return None
    confirm = removals.confirm_setting(spec.strategy.delete_strategy.confirm, placement.confirm, txn.confirm_removals)
    held = bool(removals.decide(confirm, after, removal_state(placement)).held)
    return describe_removal(placement.name, added, sum(len(each.placed) for each in before), held=held)


def _selection_change(before: AbstractSet[str], after: AbstractSet[str], fulfilled: bool) -> SelectionChange:
    gained, lost = sorted(after - before), sorted(before - after)
    moves = " and ".join(f"{verb} {some(names)}" for verb, names in (("gains", gained), ("loses", lost)) if names)
    effect = f"it {moves}" if after or fulfilled else "its copies stay until the policy finds one"
    return SelectionChange(
        message=f"now selects {count(len(after), 'member')}, was {len(before):,}: {effect}",
        member_count=len(after),
        previous_member_count=len(before),
        gained=gained,
        lost=lost,
    )
