"""Predicting what a change takes away, and what it does to the choice of members."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fleet_api.member_variables import NAME_LABEL, with_name
from fleet_api.models.removals import Impact, MemberPreview, MemberPreviewRequest, Removal, SelectionChange
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.selectors import matches_selector
from fleet_api.wording import count, some
from hub.decisions.revisions.contents import Contents
from hub.decisions.rollout import removals
from hub.decisions.rollout.removals import NO_KEYS, MemberObjects
from hub.decisions.status.removals import RemovalState, describe_removal, object_count
from hub.features.members.registry import patched_labels
from hub.features.members.selection import choose_members, policy_digest, selected_members
from hub.store.bindings import binding_statuses
from hub.store.inventories import inventories_of, load_assignments, outlook, present_outlook
from hub.store.members import find_member
from hub.store.placements import confirm_of, load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, PlacementRow
from hub.store.transaction import Txn


def predict(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, contents: Contents, scope: Sequence[str] | None
) -> Impact:
    """Predicts what this spec and these contents would take away, and how the choice of members would change."""
    latest = contents_of(txn, find_revision(txn, placement))
    same_policy = placement.scheduled_policy == policy_digest(txn, spec, scope)
    only_adds = latest.overrides == contents.overrides and latest.objects.keys() <= contents.objects.keys()
    if same_policy and only_adds and not any(each.charts or each.has_member_sources for each in (latest, contents)):
        return Impact()
    bindings, fulfilled = binding_statuses(txn, placement.id), placement.fulfilled
    current = selected = selected_members(bindings)
    if not same_policy:
        choice, _ = choose_members(txn, placement.name, placement, spec, scope, bindings)
        selected, fulfilled = set(choice.selected), choice.fulfilled
    inventories = inventories_of(txn, placement, load_assignments(txn, placement))
    after = outlook(inventories, contents, selected, found_none=not (selected or fulfilled))
    moved = placement.scheduled_policy is not None and selected != current
    return Impact(
        selection=_selection_change(current, selected, fulfilled) if moved else None,
        removal=added_removal(txn, placement, spec, present_outlook(placement, inventories, latest), after),
    )


def predict_deletion(txn: Txn, placement: PlacementRow) -> Removal | None:
    after = [each.towards(None) for each in inventories_of(txn, placement, load_assignments(txn, placement))]
    before = [replace(each, wanted=each.placed) for each in after]
    return added_removal(txn, placement, load_spec(txn, placement.spec), before, after)


def preview_member(txn: Txn, name: str, change: MemberPreviewRequest) -> MemberPreview:
    member, found = find_member(txn, name), []
    labels = with_name(patched_labels(member.labels, change.labels), name)
    bound = PlacementRow.query().join_from(PlacementRow, BindingRow).where(BindingRow.member_id == member.id)
    for placement in txn.rows(bound.where(PlacementRow.deleted_at.is_(None)).order_by(PlacementRow.name)):
        spec = load_spec(txn, placement.spec)
        # A drain moves no PickFixed placement, and never takes the last copy of a PickAll.
        movable = {"PickN": True, "PickAll": placement.wanted > 1, "PickFixed": False}[spec.policy.placement_type]
        leaves = change.delete_workloads or (change.draining and movable)
        if not (leaves or spec.reads_labels or spec.policy.selector):
            continue
        latest = contents_of(txn, find_revision(txn, placement))
        inventories = inventories_of(txn, placement, load_assignments(txn, placement))
        before = present_outlook(placement, inventories, latest)
        # A policy that finds no member takes no copy away.
        unselected = not matches_selector(spec.policy.selector, labels) and _has_other_member(
            txn, placement, spec, name
        )
        after = [
            replace(each.towards(None if leaves or unselected else latest, labels), evacuated=leaves)
            if each.row.member == name
            else objects
            for each, objects in zip(inventories, before, strict=True)
        ]
        if removal := added_removal(txn, placement, spec, before, after):
            found.append(removal)
    return MemberPreview(removals=found)


def _has_other_member(txn: Txn, placement: PlacementRow, spec: PlacementSpec, name: str) -> bool:
    """Whether the policy would select any member without this one."""
    policy = spec.policy.model_copy(update={"selector": f"{spec.policy.selector},{NAME_LABEL}!={name}"})
    without = spec.model_copy(update={"policy": policy})
    bindings = binding_statuses(txn, placement.id)
    return bool(selected_members(bindings) - {name}) or bool(
        choose_members(txn, placement.name, placement, without, placement.member_scope, bindings)[0].selected
    )


def added_removal(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, before: list[MemberObjects], after: list[MemberObjects]
) -> Removal | None:
    """What is lost in `after` that was not on its way out already."""
    pairs = zip(before, after, strict=True)
    lost = {old.member: new.dropped - old.dropped for old, new in pairs}
    if not (added := removals.grouped(lost)):
        return None
    confirm, state = confirm_of(placement, spec), placement.removal or RemovalState()
    state = state.model_copy(update={"confirmed": removals.without(state.confirmed, added)})
    will_hold = removals.by_member(removals.decide(confirm, after, state).held)
    held = any(not keys.isdisjoint(will_hold.get(member, NO_KEYS)) for member, keys in lost.items())
    placed_count = max(sum(each.placed_count for each in before), object_count(added))
    _, large = removals.measure(confirm, after, lost, state, placed_count)
    removal = describe_removal(placement.name, added, placed_count, held=held, large=large)
    removal.confirmable = held and confirm is None
    return removal


def _selection_change(before: set[str], after: set[str], fulfilled: bool) -> SelectionChange:
    gained, lost = sorted(after - before), sorted(before - after)
    moves = " and ".join(f"{verb} {some(names)}" for verb, names in (("gains", gained), ("loses", lost)) if names)
    effect = f"it {moves}" if after or fulfilled else "its copies stay until the policy finds one"
    message = f"now selects {count(len(after), 'member')}, was {len(before):,}: {effect}"
    return SelectionChange(
        message=message, member_count=len(after), previous_member_count=len(before), gained=gained, lost=lost
    )
