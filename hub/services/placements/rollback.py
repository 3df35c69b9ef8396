"""A rollback that someone asks for: finding its target, previewing it, and making it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from fleet_api.models.placements import ChangedPlacement, RollbackPreview, RollbackRequest
from fleet_api.models.removals import Impact
from fleet_api.spec.placement import PlacementSpec
from hub.errors import ConflictError, NotFoundError
from hub.services.access.caller import Caller
from hub.services.placements.contents import contents_of
from hub.services.placements.impact import predict
from hub.services.placements.lookup import find_placement, find_revision, load_spec
from hub.services.placements.policies import last_policy_of, policy_history, policy_view, record_policy
from hub.services.placements.revisions import advance, roll_back, with_options_of
from hub.services.placements.steer import lock_live
from hub.services.placements.views import get_placement
from hub.store.schema import placements, revisions
from hub.store.transaction import Record, Txn


@dataclass(frozen=True)
class _Target:
    revision: Record | None
    policy: Record | None
    """Each is None if the present one stays."""
    spec: PlacementSpec
    member_scope: Sequence[str] | None
    impact: Impact


def preview_rollback(txn: Txn, caller: Caller, name: str, request: RollbackRequest) -> RollbackPreview:
    placement = find_placement(txn, name)
    target = _find_target(txn, caller, placement, request)
    return RollbackPreview(
        **dict(target.impact),
        revision=placement.revision,
        generation=placement.generation,
        to=target.revision.number if target.revision else None,
        policy=policy_view(txn, target.policy) if target.policy else None,
    )


def rollback(txn: Txn, caller: Caller, name: str, request: RollbackRequest) -> ChangedPlacement:
    old = lock_live(txn, caller, name)
    if request.revision not in (None, old.revision):
        raise ConflictError(f"{name} is at revision {old.revision}, not {request.revision}. Review that one first.")
    if request.generation not in (None, old.generation):
        raise ConflictError(f"{name} has changed since you looked. Review it first.")
    target = _find_target(txn, caller, old, request)
    caller.require_members(target.spec.policy.cluster_names)
    txn.update(placements, {old.id: {"member_scope": target.member_scope}})
    if target.revision:
        caller.require_namespaces(target.revision.namespaces)
        limited, why = caller.scope.namespaces is not None, f"{caller.name} asked for it."
        roll_back(
            txn, old, target.revision, target.spec, author=caller.name, reason=why, automatic=False, limited=limited
        )
    else:
        advance(txn, old, target.spec)
    record_policy(txn, old, find_placement(txn, name), target.spec, caller.name)
    if target.policy:
        news = f"The policy goes back to version {target.policy.number}: {target.spec.policy}."
        txn.log("RolledBack", news, actor=caller.name, placement=name)
    return ChangedPlacement(**dict(get_placement(txn, name)), **dict(target.impact))


def _find_target(txn: Txn, caller: Caller, placement: Record, request: RollbackRequest) -> _Target:
    current = find_revision(txn, placement, placement.revision)
    history = policy_history(txn, placement) if request.with_policy or request.policy else []
    stays = request.to in (None, current.number)
    revision = policy = None
    if request.policy:
        policy = next((row for row in history if row.number == request.policy), None)
        if policy is None:
            name = placement.name
            raise NotFoundError(f"{name} has no policy {request.policy}. See fleethub history {name} --policies.")
        revision = None if stays else _earlier_revision(txn, placement, request.to)
    elif stays and len(history) > 1 and history[0].generation > current.generation:
        # The latest change was to the policy alone, so that is all there is to undo.
        policy = history[1]
    else:
        revision = _earlier_revision(txn, placement, request.to)
        policy = last_policy_of(history, revision.number) if history else None
    if policy and policy.id == history[0].id:
        policy = None
    if revision is None and policy is None:
        raise ConflictError(f"{placement.name} has policy {request.policy} already.")

    spec, scope = load_spec(txn, placement.spec), placement.member_scope
    if policy:
        spec, scope = spec.model_copy(update={"policy": load_spec(txn, policy.spec).policy}), policy.member_scope
    if revision:
        spec = with_options_of(txn, spec, revision)
    scope = caller.scope.members or scope
    return _Target(
        revision, policy, spec, scope, predict(txn, placement, spec, contents_of(txn, revision or current), scope)
    )


def _earlier_revision(txn: Txn, placement: Record, number: int | None) -> Record:
    """By default, the previous one."""
    earlier = revisions.c.placement_id == placement.id, revisions.c.number < placement.revision
    found = number or txn.scalar(select(func.max(revisions.c.number)).where(*earlier))
    if found is None:
        hint = " To undo a change to the choice of members, add --with-policy."
        changed = len(policy_history(txn, placement)) > 1
        raise ConflictError(f"{placement.name} has no earlier revision to go back to.{hint if changed else ''}")
    if found == placement.revision:
        raise ConflictError(f"{placement.name} is at revision {found} already.")
    revision = find_revision(txn, placement, found)
    if number is None and revision.content in placement.rejected:
        raise ConflictError(
            f"Revision {found} failed and was rolled back. Name the revision you want with --to, or pick it from the "
            "console's history."
        )
    return revision
