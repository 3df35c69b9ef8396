"""Members as the scheduler sees them."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import func, select

from fleet_api.spec.policy import Policy, Taint
from hub.scheduling.candidate import Candidate
from hub.services.access.caller import within
from hub.services.members.presence import PRESENCE, member_state
from hub.store.schema import bindings, hub_state, leases, members, placements, revisions
from hub.store.transaction import Txn

# A member reports its capacity only when that changes, so a reservation that is never overtaken has to lapse.
_RESERVATION_SECONDS = 300
_m = members.c
_CANDIDATES = (
    select(_m.id, _m.name, _m.labels, _m.taints, _m.properties, _m.cordoned, _m.draining, *PRESENCE)
    .join_from(members, leases)
    .where(~_m.removing)
)


def reads_properties(policy: Policy) -> bool:
    terms = [*policy.required_terms, *(preferred.preference for preferred in policy.preferred_terms)]
    return any(term.property_selector or term.property_sorter for term in terms)


def load_candidates(
    txn: Txn, policy: Policy, placement_id: int | None, scope: Sequence[str] | None
) -> dict[int, Candidate]:
    """By member id. Load and reservations come from the placements other than this one."""
    others = (bindings.c.placement_id != (placement_id or 0), bindings.c.leaving.is_(None))
    load: dict[int, int] = {}
    if policy.placement_type == "PickN":
        load = dict(txn.all(select(bindings.c.member_id, func.count()).where(*others).group_by(bindings.c.member_id)))
    reserved = {}
    if reads_properties(policy):
        latest = (revisions.c.placement_id == placements.c.id) & (revisions.c.number == placements.c.revision)
        recent = bindings.c.created_at > _m.facts_at, bindings.c.created_at > txn.now - _RESERVATION_SECONDS
        query = select(_m.id, func.sum(revisions.c.cpu), func.sum(revisions.c.memory)).group_by(_m.id)
        query = query.select_from(bindings.join(members).join(placements).join(revisions, latest))
        reserved = {id: (cpu, memory) for id, cpu, memory in txn.all(query.where(*others, *recent))}
    awake_since = txn.scalar(select(hub_state.c.awake_since))
    candidates = {}
    for row in txn.all(_CANDIDATES):
        if not within(scope, row.name):
            continue
        state = member_state(row)
        # After a restore the hub's picture is old, so silence must not move anything.
        unheard = txn.now - max(row.last_seen_at, awake_since) if state == "Silent" and not row.hold else 0
        cpu, memory = reserved.get(row.id, (0, 0))
        candidates[row.id] = Candidate(
            name=row.name,
            labels=row.labels,
            taints=[Taint.model_validate(taint) for taint in row.taints],
            properties=row.properties,
            state="Ready" if state == "Held" else state,
            silent_seconds=max(0, unheard - txn.lease_seconds),
            cordoned=row.cordoned,
            draining=row.draining,
            load=load.get(row.id, 0),
            reserved_cpu=cpu,
            reserved_memory=memory,
        )
    return candidates
