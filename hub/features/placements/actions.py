"""What changes a placement but not its content: delete, pause, resume, confirm and allow."""

from __future__ import annotations

from datetime import datetime

from fleet_api.models.gates import Allowance, AllowanceRequest
from fleet_api.models.placements import ChangedPlacement, Placement, Reviewed
from fleet_api.models.removals import Removal
from fleet_api.wording import some
from hub.decisions.status.removals import MoveState, RemovalState
from hub.errors import ConflictError
from hub.features.access.approvals import require_deletable
from hub.features.access.control import lock_for_change
from hub.features.access.managers import allow_direct_change, allow_direct_deletion
from hub.features.gates.freezes import add_allowance, find_freeze
from hub.features.placements.reviews import require_reviewed
from hub.features.placements.submit import require_match
from hub.features.placements.views import placement_view
from hub.features.removals.consent import with_consent
from hub.features.removals.impact import predict_deletion
from hub.principal import Principal
from hub.store.placements import confirm_of, find_placement, load_spec, next_generation
from hub.store.schema import PlacementRow
from hub.store.transaction import Txn


def delete_placement(
    txn: Txn, principal: Principal, name: str, *, abandon: bool = False, if_match: str | None = None
) -> ChangedPlacement:
    placement = lock_for_change(txn, principal, name, may_be_deleting=True)
    require_match(name, placement, if_match)
    if placement.deleted_at is None:
        require_deletable(txn, principal, placement)
        allow_direct_deletion(txn, principal, placement)
    spec = load_spec(txn, placement.spec)
    abandon = abandon or placement.abandon or spec.strategy.delete_strategy.propagation_policy == "Abandon"
    if placement.deleted_at is None or abandon != placement.abandon:
        deleting = {PlacementRow.deleted_at: placement.deleted_at or txn.now, PlacementRow.abandon: abandon}
        placement = next_generation(txn, placement, spec, deleting)
        message = "Deleting, and leaving its objects running." if abandon else "Deleting."
        txn.log("PlacementDeleting", message, actor=principal.name, placement=name)
    removal = None if abandon else predict_deletion(txn, placement)
    # The command names what it removes, so by default it is its own confirmation.
    state = (placement.removal or RemovalState()).model_copy(update={"holds_history": False})
    if removal and confirm_of(placement, spec) is None:
        state = with_consent(state, removal, confirmed=True).model_copy(update={"held": []})
        removal.needs_confirmation = removal.confirmable = False
    if state != (placement.removal or RemovalState()):
        placement = txn.change(PlacementRow, placement.id, {PlacementRow.removal: state})
        txn.enqueue("placement", [placement.id])
    return ChangedPlacement(**dict(placement_view(txn, placement)), removal=removal)


def set_paused(txn: Txn, principal: Principal, name: str, shown: Reviewed | None = None, *, paused: bool) -> Placement:
    placement = lock_for_change(txn, principal, name)
    if shown:
        require_reviewed(txn, placement, shown.revision, shown.review_id)
    if placement.paused != paused:
        placement = txn.change(PlacementRow, placement.id, {PlacementRow.paused: paused})
        txn.enqueue("placement", [placement.id])
        verb = "Paused" if paused else "Resumed"
        txn.log(verb, f"{verb} at revision {placement.revision}.", actor=principal.name, placement=name)
    return placement_view(txn, placement)


def end_sync(txn: Txn, principal: Principal, name: str, *, complete: bool) -> Placement:
    """Ends a placement's wait for the rest of a working copy. One whose time is up has its removal held."""
    placement = lock_for_change(txn, principal, name)
    if placement.awaits_change_until is not None:
        allow_direct_change(txn, principal, placement)
        until = None if complete else txn.now
        placement = txn.change(PlacementRow, placement.id, {PlacementRow.awaits_change_until: until})
        txn.enqueue("placement", [placement.id], replan=True)
    return placement_view(txn, placement)


def allow_through_freeze(
    txn: Txn, principal: Principal, name: str, request: AllowanceRequest, created_at: datetime | None = None
) -> Allowance:
    """Let the placement through a freeze. With `created_at`, it must be the very freeze that a page showed."""
    freeze, placement = find_freeze(txn, name, created_at), find_placement(txn, request.placement, lock=True)
    require_reviewed(txn, placement, request.revision, request.review_id)
    if request.generation not in (None, placement.generation):
        raise ConflictError(f"{placement.name} has changed since you looked. Review it first.")
    return add_allowance(txn, principal, freeze, placement, request.reason)


def confirm_removal(txn: Txn, principal: Principal, name: str, id: str | None = None) -> Removal:
    """Let the held removal go ahead. With `id`, it is refused unless it is still the removal that was shown."""
    placement = lock_for_change(txn, principal, name, may_be_deleting=True)
    if placement.observed_generation != placement.generation:
        raise ConflictError(f"The hub has yet to act on the latest change to {name}. Review its status, and try again.")
    state = placement.removal or RemovalState()
    held, in_question = state.describe_held(name), state.describe_in_question(name)
    if held and id in (None, held.id):
        # Other placements' charts are asked again.
        removal, moves = held, MoveState()
        state = RemovalState(confirmed=state.confirmed + state.held, moves=moves, waived=state.waived)
    elif state.moves and in_question and id == in_question.id:
        # Only by its id, so that a confirmation which was meant for a held removal cannot let a moving object go.
        removal, moves = in_question, state.moves.model_copy(update={"in_question": []})
        state = state.model_copy(update={"moves": moves, "waived": state.waived + state.moves.in_question})
    else:
        raise ConflictError(_why_not_confirmed(name, id, held, in_question))
    txn.update(PlacementRow, {placement.id: {PlacementRow.removal: state}})
    txn.enqueue("placement", [placement.id])
    txn.log("RemovalConfirmed", f"Confirmed taking {removal.message}.", actor=principal.name, placement=name)
    return removal.model_copy(update={"needs_confirmation": False})


def _why_not_confirmed(name: str, id: str | None, held: Removal | None, in_question: Removal | None) -> str:
    if held:
        return f"The held removal has changed, and now takes {held.message}. Review it first."
    if in_question is None:
        return f"No removal of {name} waits for confirmation."
    objects = some({str(each.identity) for group in in_question.groups for each in group.objects}, 50)
    return (
        f"{'The id is wrong, or what waits has changed. ' if id else ''}Taking {in_question.message} waits for another "
        f"placement's charts, which fail or await their inputs, and may take over {objects}. "
        f"To delete them all the same: fleethub confirm {name} --id {in_question.id}"
    )
