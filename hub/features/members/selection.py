"""Putting the fleet before the scheduler, for the placement task, for previews and for `explain`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import bindparam, func, select

from fleet_api.member_variables import with_name
from fleet_api.models.declarations import DeclaredMember
from fleet_api.models.placements import Explanation, MemberDecision
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.policy import Policy, ReplicaScheduling
from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.refs import canonical
from hub.decisions.scheduling.candidate import Candidate, Doubt
from hub.decisions.scheduling.explain import explain
from hub.decisions.scheduling.filters import filter_members, unschedulable_reason
from hub.decisions.scheduling.replicas import member_weights
from hub.decisions.scheduling.schedule import Schedule, schedule
from hub.decisions.status.bindings import BindingStatus
from hub.decisions.status.members import presence
from hub.features.members.inherited import Inherited, any_inherited, inherited_by
from hub.principal import within
from hub.store.bindings import binding_statuses
from hub.store.forecasts import Forecast
from hub.store.members import MemberLease, lease_term
from hub.store.placements import ITS_LATEST_REVISION, find_placement, load_spec
from hub.store.schema import BindingRow, HubRow, MemberRow, PlacementRow, RevisionRow
from hub.store.schema.members import SELECTABLE_LABELS
from hub.store.sets import among
from hub.store.transaction import Txn

# A member reports its capacity only when that changes, so a reservation that is never overtaken has to lapse.
_RESERVATION_SECONDS = 300


class _CandidateRow(MemberLease):
    labels = SELECTABLE_LABELS
    taints = MemberRow.taints
    properties = MemberRow.properties
    cordoned = MemberRow.cordoned
    draining = MemberRow.draining


_OF_OTHERS = BindingRow.placement_id != bindparam("placement"), BindingRow.deselected_by.is_(None)
_LOAD = select(BindingRow.member_id, func.count()).where(*_OF_OTHERS).group_by(BindingRow.member_id)
_AWAKE_SINCE = select(HubRow.awake_since)
_CANDIDATES = _CandidateRow.query().where(~MemberRow.removing)


def choose_members(
    txn: Txn,
    name: str,
    placement: PlacementRow | None,
    spec: PlacementSpec,
    scope: Sequence[str] | None,
    bindings: Sequence[BindingStatus],
    *,
    contents: Contents | None = None,
    forecasts: Mapping[int, Forecast] | None = None,
    declared: Sequence[DeclaredMember] = (),
) -> tuple[Schedule, dict[int, Candidate]]:
    """The scheduler's choice under this spec, and the chosen members by id.

    A preview gives its `contents` and their `forecasts`, or the members as they would be `declared`.
    """
    candidates = _load_candidates(txn, spec.policy, placement, scope)
    if declared:
        candidates = _as_declared(txn, candidates, [each for each in declared if within(scope, each.name)])
    candidates = _after_lost_hub(
        txn, candidates, spec.policy, selected_members(bindings), placement, contents, forecasts
    )
    changed = placement is None or placement.scheduled_policy != policy_digest(txn, spec, scope)
    current, rows = selected_members(bindings), (each.row for each in bindings)
    if changed:
        # So that undoing a change of policy chooses the members that still have their copies.
        current |= {row.member for row in rows if row.deselected_by == "Policy" and not row.withdrawn}
    fleet = list(candidates.values())
    choice = schedule(spec.policy, fleet, current, policy_changed=changed, failover=spec.failover, seed=name)
    return choice, {id: each for id, each in candidates.items() if each.name in choice.selected}


def _as_declared(
    txn: Txn, candidates: Mapping[int, Candidate], declared: Sequence[DeclaredMember]
) -> dict[int, Candidate]:
    """The candidates with their declared labels and taints. A member that does not exist yet gets a negative id."""
    ids, result = {each.name: id for id, each in candidates.items()}, dict(candidates)
    removing = set(txn.scalars(select(MemberRow.name).where(MemberRow.removing)))
    for number, member in enumerate((each for each in declared if each.name not in removing), 1):
        id = ids.get(member.name, -number)
        known = candidates.get(id) or Candidate(member.name, {}, state="NotJoined")
        result[id] = replace(known, labels=with_name(member.labels, member.name), taints=member.taints)
    return result


def _after_lost_hub(
    txn: Txn,
    candidates: dict[int, Candidate],
    policy: Policy,
    current: set[str],
    placement: PlacementRow | None,
    contents: Contents | None = None,
    forecasts: Mapping[int, Forecast] | None = None,
) -> dict[int, Candidate]:
    """The candidates for a PickN placement's vacancies, marked by whether a lost hub had given them a copy."""
    if len(current) >= (policy.number_of_clusters or 0):
        return candidates
    with txn.every_row():
        rebuilding = txn.scalar(select(HubRow.rebuilding))
    inherited, marked = inherited_by(txn, placement, contents, candidates, forecasts), dict(candidates)
    doubts = _deciding_doubts(inherited, candidates, policy, current)
    for id, each in candidates.items():
        # Placements may share an object, so a part of them is no proof of a copy.
        share = 0 if id in doubts else inherited.shares.get(id, 0)
        awaits = bool(rebuilding or doubts) and share < 1 and each.name not in current
        if awaits or share:
            marked[id] = replace(each, inherited_share=share, awaits_rebuild=awaits, doubt=doubts.get(id))
    return marked


def _deciding_doubts(
    inherited: Inherited, candidates: Mapping[int, Candidate], policy: Policy, current: set[str]
) -> dict[int, Doubt]:
    """The doubts about members that could fill a vacancy, unless enough others are known to have a copy."""
    if not inherited.doubts:
        return {}
    ruled_out = {*current, *filter_members(policy, list(candidates.values()))}
    ruled_out.update(each.name for each in candidates.values() if each.evicted or unschedulable_reason(policy, each))
    free = {id for id, each in candidates.items() if each.name not in ruled_out and each.state == "Ready"}
    copies = sum(inherited.shares.get(id) == 1 for id in free - inherited.doubts.keys())
    is_open = len(current) + copies < (policy.number_of_clusters or 0)
    return {id: doubt for id, doubt in inherited.doubts.items() if is_open and id in free}


def members_in_doubt(
    txn: Txn,
    placement: PlacementRow | None,
    spec: PlacementSpec,
    scope: Sequence[str] | None,
    contents: Contents | None = None,
) -> dict[int, Candidate]:
    """By id, the members whose `doubt` keeps a vacancy open."""
    if not (spec.is_rendered and spec.policy.placement_type == "PickN" and any_inherited(txn)):
        return {}
    current = selected_members(binding_statuses(txn, placement.id) if placement else ())
    fleet = _load_candidates(txn, spec.policy, placement, scope)
    marked = _after_lost_hub(txn, fleet, spec.policy, current, placement, contents)
    return {id: each for id, each in marked.items() if each.doubt}


def explain_placement(txn: Txn, name: str) -> Explanation:
    placement = find_placement(txn, name)
    spec = load_spec(txn, placement.spec)
    loaded = _load_candidates(txn, spec.policy, placement, placement.member_scope)
    current = selected_members(binding_statuses(txn, placement.id))
    candidates = list(_after_lost_hub(txn, loaded, spec.policy, current, placement).values())
    explanation = explain(spec.policy, candidates, current, failover=spec.failover, seed=name)
    for member, removing in txn.tuples(select(MemberRow.name, MemberRow.removing).order_by(MemberRow.name)):
        if removing:
            reason, message = "Removing", "It is being removed from the fleet."
        elif not within(placement.member_scope, member):
            reason, message = "OutOfScope", "The token that submitted the placement may not use it."
        else:
            continue
        explanation.members.append(MemberDecision(cluster_name=member, selected=False, reason=reason, message=message))
    return explanation


def policy_digest(txn: Txn, spec: PlacementSpec, scope: Sequence[str] | None) -> str:
    """A digest of what chooses the members. When it changes, those that were chosen have to qualify again."""
    return txn.digest_of(canonical([spec.policy.model_dump(mode="json", exclude_defaults=True), scope]))


def selected_members(bindings: Iterable[BindingStatus]) -> set[str]:
    return {each.row.member for each in bindings if each.selected}


def stored_weights(bindings: Iterable[BindingStatus]) -> dict[str, int]:
    return {each.row.member: each.row.weight for each in bindings if each.selected and each.row.weight is not None}


def weigh(
    spec: PlacementSpec, chosen: Iterable[Candidate], previous: Mapping[str, int], earlier: PlacementSpec | None
) -> dict[str, int]:
    """Each member's weight for replicas. Stored weights carry over unless their spec, `earlier`, divided otherwise."""
    if spec.replica_scheduling is None:
        return {}
    same = earlier is None or earlier.replica_scheduling == spec.replica_scheduling
    return member_weights(spec.replica_scheduling, list(chosen), previous if same else {})


def weights_under(
    txn: Txn, split: ReplicaScheduling | None, latest: PlacementSpec, bindings: Sequence[BindingStatus]
) -> dict[str, int]:
    """The selected members' weights under the split of any revision. Only those of the latest one are stored."""
    if split is None:
        return {}
    if split == latest.replica_scheduling:
        return stored_weights(bindings)
    ids = [each.row.member_id for each in bindings if each.selected]
    rows = txn.rows(_CandidateRow.query().where(among(MemberRow.id, "ids")), ids=ids)
    return member_weights(split, [Candidate(row.name, row.labels, properties=row.properties) for row in rows], {})


def reads_properties(policy: Policy) -> bool:
    terms = [*policy.required_terms, *(preferred.preference for preferred in policy.preferred_terms)]
    return any(term.property_selector or term.property_sorter for term in terms)


def _load_candidates(
    txn: Txn, policy: Policy, placement: PlacementRow | None, scope: Sequence[str] | None
) -> dict[int, Candidate]:
    """The scheduler's candidates by member id. Load and reservations come from the placements other than this one."""
    placement_id, evicted = (placement.id, set(placement.evicted or ())) if placement else (0, set())
    # Other teams' placements count for a private caller's preview too, or it would choose other members.
    with txn.every_row():
        load = dict(txn.tuples(_LOAD, placement=placement_id)) if policy.placement_type == "PickN" else {}
    reserved = {}
    if reads_properties(policy):
        recent = BindingRow.created_at > MemberRow.facts_at, BindingRow.created_at > txn.now - _RESERVATION_SECONDS
        query = select(MemberRow.id, func.sum(RevisionRow.cpu), func.sum(RevisionRow.memory)).group_by(MemberRow.id)
        query = (
            query.join_from(BindingRow, MemberRow)
            .join_from(BindingRow, PlacementRow)
            .join(RevisionRow, ITS_LATEST_REVISION)
        )
        with txn.every_row():
            reserved = {
                id: (cpu, memory)
                for id, cpu, memory in txn.tuples(query.where(*_OF_OTHERS, *recent), placement=placement_id)
            }
    awake_since = txn.scalar(_AWAKE_SINCE) or 0
    candidates = {}
    for row in txn.rows(_CANDIDATES):
        if not within(scope, row.name):
            continue
        state = presence(row).state
        # After a restore the hub's picture is old, so silence must not move anything.
        unheard = txn.now - max(row.last_seen_at or 0, awake_since) if state == "Silent" and not row.hold else 0
        cpu, memory = reserved.get(row.id, (0, 0))
        candidates[row.id] = Candidate(
            name=row.name,
            labels=row.labels,
            taints=row.taints,
            properties=row.properties,
            state="Ready" if state == "Held" else state,
            silent_seconds=max(0, unheard - lease_term.seconds),
            cordoned=row.cordoned,
            draining=row.draining,
            evicted=row.name in evicted,
            load=load.get(row.id, 0),
            reserved_cpu=cpu,
            reserved_memory=memory,
        )
    return candidates
