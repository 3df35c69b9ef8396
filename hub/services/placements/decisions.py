"""Showing what the hub decided: which members, and what each one gets."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import orjson
from sqlalchemy import select

from fleet_api.errors import InputError
from fleet_api.masking import mask_manifest
from fleet_api.models.placements import Explanation, MemberDecision, Rendered
from fleet_api.spec.placement import PlacementSpec
from hub.rendering.errors import OverrideError
from hub.scheduling.candidate import Candidate
from hub.scheduling.explain import explain
from hub.scheduling.replicas import member_weights
from hub.scheduling.schedule import Schedule, schedule
from hub.services.access.caller import Caller, within
from hub.services.members.candidates import load_candidates
from hub.services.members.presence import find_member
from hub.services.placements.bindings import Standing, load_standings
from hub.services.placements.contents import contents_of, replica_shares, tailor_contents
from hub.services.placements.lookup import find_placement, find_revision, load_spec, require_control
from hub.store import blobs
from hub.store.schema import members
from hub.store.transaction import Record, Txn


def policy_digest(txn: Txn, spec: PlacementSpec, scope: Sequence[str] | None) -> str:
    """When this changes, the members that were chosen have to qualify again."""
    return blobs.digest_of(txn, [spec.policy.model_dump(mode="json", exclude_defaults=True), scope])


def choose_members(
    txn: Txn,
    name: str,
    placement: Record | None,
    spec: PlacementSpec,
    scope: Sequence[str] | None,
    standings: Sequence[Standing],
) -> tuple[Schedule, dict[int, Candidate]]:
    """The scheduler's choice under this spec, and the chosen members by id."""
    candidates = load_candidates(txn, spec.policy, placement.id if placement else None, scope)
    changed = placement is None or placement.scheduled_policy != policy_digest(txn, spec, scope)
    current = {each.row.member for each in standings if each.selected}
    if changed:
        # So that undoing a change of policy chooses the members that still have their copies.
        current |= {each.row.member for each in standings if each.row.leaving == "Policy" and not each.row.withdrawn}
    choice = schedule(
        spec.policy, list(candidates.values()), current, policy_changed=changed, failover=spec.failover, seed=name
    )
    return choice, {id: each for id, each in candidates.items() if each.name in choice.selected}


def stored_weights(standings: Iterable[Standing]) -> dict[str, int]:
    return {each.row.member: each.row.weight for each in standings if each.selected and each.row.weight is not None}


def weigh(
    spec: PlacementSpec, chosen: Sequence[Candidate], previous: Mapping[str, int], earlier: PlacementSpec | None = None
) -> dict[str, int]:
    """Weights carry over unless `earlier`, the spec that they came from, divided replicas in another way."""
    if spec.replica_scheduling is None:
        return {}
    same = earlier is None or earlier.replica_scheduling == spec.replica_scheduling
    return member_weights(spec.replica_scheduling, chosen, previous if same else {})


def explain_placement(txn: Txn, name: str) -> Explanation:
    placement = find_placement(txn, name)
    spec = load_spec(txn, placement.spec)
    candidates = list(load_candidates(txn, spec.policy, placement.id, placement.member_scope).values())
    current = {each.row.member for each in load_standings(txn, placement.id) if each.selected}
    explanation = explain(spec.policy, candidates, current, failover=spec.failover, seed=name)
    for member, removing in txn.all(select(members.c.name, members.c.removing).order_by(members.c.name)):
        if removing:
            reason, message = "Removing", "It is being removed from the fleet."
        elif not within(placement.member_scope, member):
            reason, message = "OutOfScope", "The token that submitted the placement may not use it."
        else:
            continue
        explanation.members.append(MemberDecision(cluster_name=member, selected=False, reason=reason, message=message))
    return explanation


def render_placement(txn: Txn, name: str, member_name: str, reveal_to: Caller | None = None) -> Rendered:
    """The latest revision as the member gets it, or would if it were selected."""
    placement, member = find_placement(txn, name), find_member(txn, member_name)
    if reveal_to:
        require_control(txn, reveal_to, placement)
        reveal_to.require_members([member.name])
    revision = find_revision(txn, placement, placement.revision)
    shares = replica_shares(revision.replicas, stored_weights(load_standings(txn, placement.id)))
    try:
        work = tailor_contents(txn, contents_of(txn, revision), member.name, member.labels, shares.get(member.name, {}))
    except OverrideError as error:
        raise InputError(str(error)) from None
    digests = [entry.digest for entry in work.entries.values()]
    contents = {**blobs.read(txn, set(digests) - work.new_blobs.keys()), **work.new_blobs}
    manifests = [orjson.loads(contents[digest]) for digest in digests]
    shown = manifests if reveal_to else [mask_manifest(manifest) for manifest in manifests]
    return Rendered(revision=revision.number, cluster_name=member.name, manifests=shown)
