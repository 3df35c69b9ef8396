"""Confirming a removal in the transaction of the change that causes it, so that it is never held."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import select

from fleet_api.models.members import Member, MemberPatch
from fleet_api.models.removals import ANY_REMOVAL, MemberPreviewRequest, Removal
from hub.decisions.rollout import removals
from hub.decisions.status.removals import KeyGroup, RemovalState
from hub.features.members.registry import update_member
from hub.features.removals.impact import preview_member
from hub.principal import Principal
from hub.store.members import find_member
from hub.store.placements import find_placement
from hub.store.schema import BindingRow, PlacementRow
from hub.store.transaction import Txn


def record_consent(
    txn: Txn, principal: Principal, placement: PlacementRow, removal: Removal | None, shown: Collection[str | None]
) -> None:
    """Confirms what a change to the locked placement takes away, if `shown` has its id. `removal` then says so."""
    if removal is None:
        return
    if confirmed := removal.confirmable and (removal.id in shown or ANY_REMOVAL in shown):
        txn.log(
            "RemovalConfirmed", f"Confirmed taking {removal.message}.", actor=principal.name, placement=placement.name
        )
        removal.needs_confirmation = removal.confirmable = False
    # Otherwise an earlier confirmation of these objects lapses, since they have been wanted again since.
    state = with_consent(placement.removal or RemovalState(), removal, confirmed=confirmed)
    if state != (placement.removal or RemovalState()):
        txn.update(PlacementRow, {placement.id: {PlacementRow.removal: state}})


def with_consent(state: RemovalState, removal: Removal, *, confirmed: bool) -> RemovalState:
    groups = [KeyGroup(members=each.members, keys=[it.identity.key for it in each.objects]) for each in removal.groups]
    others = removals.without(state.confirmed, groups)
    return state.model_copy(update={"confirmed": others + groups if confirmed else others})


def update_member_and_confirm(
    txn: Txn, principal: Principal, name: str, patch: MemberPatch, shown: Sequence[str]
) -> Member:
    """Changes a member, and confirms each removal that its new labels cause and whose id is in `shown`."""
    if shown and patch.labels:
        bound = select(BindingRow.placement_id).where(BindingRow.member_id == find_member(txn, name).id)
        ids = select(PlacementRow.id).where(PlacementRow.id.in_(bound)).order_by(PlacementRow.id)
        txn.scalars(ids.with_for_update(key_share=True))
        find_member(txn, name, lock=True)
        for removal in preview_member(txn, name, MemberPreviewRequest(labels=patch.labels)).removals:
            record_consent(txn, principal, find_placement(txn, removal.placement, lock=True), removal, shown)
    return update_member(txn, principal, name, patch)
