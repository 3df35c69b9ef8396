"""An agent's lease: renewing it with each sync, noticing a restored hub, and giving it up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, or_, update

from fleet_api.protocol import ApiServerOutage, SyncRequest
from hub.agents.sync.works import Syncing, SyncResponse, new_works, respond
from hub.features.access.agents import AgentRow, find_agent, lease_taken, lock_agents, require_same_cluster
from hub.store.bindings import render_for_other_agent
from hub.store.members import FREE_LEASE, lock_members
from hub.store.schema import LeaseRow, MemberRow, SurveyRow, TokenRow
from hub.store.sets import among
from hub.store.transaction import Txn

_RESTORED = "Its agent has seen newer work than this hub ever sent, so the hub's database has been restored."
_OURS_OR_EXPIRED = or_(LeaseRow.holder == bindparam("instance"), LeaseRow.expires_at <= bindparam("now"))
_UPDATE = update(LeaseRow.__table__).where(LeaseRow.member_id == bindparam("member"), _OURS_OR_EXPIRED)
_RENEW = _UPDATE.values(holder=bindparam("instance"), expires_at=bindparam("until"), last_seen_at=bindparam("now"))
_ACQUIRE = _RENEW.returning(LeaseRow.silent)
_EXTEND_OWN = _ACQUIRE.where(LeaseRow.holder == bindparam("instance"))
_EXTEND = update(LeaseRow.__table__).where(among(LeaseRow.member_id, "members"))
_EXTEND = _EXTEND.values(expires_at=bindparam("until"), last_seen_at=bindparam("now"))


class SyncCall(NamedTuple):
    token_hash: str
    request: SyncRequest
    lease: Literal["Acquire", "Extend", "Check"]
    """Only the first may take a lease that is free. The others come so long after the request that its agent may have
    given the lease up meanwhile."""


@dataclass(frozen=True)
class TooLarge:
    """Nothing was done for this call but to renew its lease."""

    member_id: int
    position: tuple[int, int]
    objects: int


def sync_together(
    txn: Txn, calls: Sequence[SyncCall], most_objects: int | None
) -> list[SyncResponse | TooLarge | None]:
    """The calls of agents that hold their leases, and have nothing unusual to tell. Any other gets None."""
    agents = lock_agents(txn, (call.token_hash for call in calls), LeaseRow)
    syncing: dict[int, Syncing] = {}
    indexes: dict[int, int] = {}
    for index, (token_hash, request, lease) in enumerate(calls):
        if (agent := agents.get(token_hash)) and agent.id not in syncing and _is_routine(agent, request):
            may_wait = lease != "Check" and agent.lease_expires_at > txn.now
            syncing[agent.id], indexes[agent.id] = Syncing(agent, request, may_wait), index
    results: list[SyncResponse | TooLarge | None] = [None] * len(calls)
    works, total = new_works(txn, syncing.values()), 0
    # Whoever has the smallest work goes first, and one always does.
    for id in sorted(works, key=lambda id: min(works[id].values())):
        objects = sum(works[id].values())
        if most_objects and total and total + objects > most_objects:
            agent = syncing.pop(id).agent
            results[indexes[id]] = TooLarge(id, (agent.epoch, agent.cursor), objects)
        else:
            total += objects
    if renewing := [id for id, index in indexes.items() if calls[index].lease != "Check"]:
        txn.execute(_EXTEND, members=renewing, now=txn.now, until=txn.now + txn.lease_seconds)
    for response in respond(txn, list(syncing.values()), works):
        results[indexes[response.member_id]] = response
    return results


def sync_alone(txn: Txn, token: str, call: SyncCall) -> SyncResponse:
    agent, request = find_agent(txn, token), call.request
    require_same_cluster(agent, request.cluster_uid)
    if call.lease != "Acquire" and agent.lease_holder != request.instance:
        raise lease_taken(agent)
    if call.lease == "Check":
        return _respond_alone(txn, Syncing(agent, request, may_wait=False))
    if _changes_member(agent, request):
        _update_member(txn, agent, request)
        agent = find_agent(txn, token)
    lease = {"member": agent.id, "instance": request.instance, "now": txn.now, "until": txn.now + txn.lease_seconds}
    was_silent = txn.scalar(_ACQUIRE if call.lease == "Acquire" else _EXTEND_OWN, **lease)
    if was_silent is None:  # No row was updated.
        raise lease_taken(agent)
    if was_silent:
        own = update(LeaseRow).where(LeaseRow.member_id == agent.id)
        txn.execute(own.values({LeaseRow.silent: False, LeaseRow.outage: None}))
        message = "Its API server answers again." if agent.outage else "Its agent is calling again."
        txn.log("MemberReturned", message, member=agent.name)
    if was_silent or agent.last_seen_at is None:
        txn.enqueue("member", [agent.id], replan=True)
    # An agent may not write until it hears that the lease is its own.
    lease_is_new = agent.lease_holder != request.instance or agent.lease_expires_at <= txn.now
    return _respond_alone(txn, Syncing(agent, request, may_wait=not lease_is_new))


def _respond_alone(txn: Txn, syncing: Syncing) -> SyncResponse:
    return respond(txn, [syncing], new_works(txn, [syncing]))[0]


def record_outage(txn: Txn, token: str, outage: ApiServerOutage) -> None:
    """The lease is not renewed, so that a standby agent with a working path to the API server can take over."""
    agent = find_agent(txn, token)
    marked = _UPDATE.values({LeaseRow.silent: True, LeaseRow.outage: outage.message})
    if not txn.execute(marked, member=agent.id, instance=outage.instance, now=txn.now):
        raise lease_taken(agent)
    if outage.message != agent.outage:
        txn.enqueue("member", [agent.id], replan=True)
    if agent.outage is None:
        txn.log("MemberSilent", f"Its agent cannot use the API server: {outage.message}", member=agent.name)


def release(txn: Txn, token: str, instance: str) -> None:
    own = LeaseRow.member_id == find_agent(txn, token).id, LeaseRow.holder == instance
    txn.execute(update(LeaseRow).where(*own).values(FREE_LEASE))


def _is_routine(agent: AgentRow, request: SyncRequest) -> bool:
    is_holder = (agent.lease_holder, agent.cluster_uid) == (request.instance, request.cluster_uid)
    return is_holder and agent.last_seen_at is not None and not (agent.silent or _changes_member(agent, request))


def _changes_member(agent: AgentRow, request: SyncRequest) -> bool:
    is_new = agent.token_is_new or agent.cluster_uid is None or agent.features != request.features
    return is_new or _reveals_restore(request, agent)


def _reveals_restore(request: SyncRequest, agent: AgentRow) -> bool:
    """The agent has acted on work that this database never sent, and the member is not held yet."""
    ahead = (request.seen.epoch, request.seen.cursor) > (agent.epoch, agent.delivered_cursor)
    return ahead and request.seen_hub in (None, agent.hub_id) and not agent.hold


def _update_member(txn: Txn, agent: AgentRow, request: SyncRequest) -> None:
    """The rare parts of a sync, which need the member's lock: a first call, another agent, and a restore."""
    for member in lock_members(txn, [agent.id]):
        require_same_cluster(member, request.cluster_uid)
        if agent.cluster_uid is None or agent.last_seen_at is None:
            txn.update(MemberRow, {member.id: {MemberRow.cluster_uid: request.cluster_uid}})
            pinned = f"Pinned to the cluster with kube-system UID {request.cluster_uid}."
            txn.log("MemberJoined", pinned, member=member.name)
        if agent.token_is_new:
            txn.execute(delete(TokenRow).where(TokenRow.member_id == member.id, TokenRow.id < agent.token_id))
            txn.update(TokenRow, {agent.token_id: {TokenRow.unused: False}})
        if member.features != request.features:
            txn.update(MemberRow, {member.id: {MemberRow.features: request.features}})
            render_for_other_agent(txn, member.id)
        if _reveals_restore(request, agent):
            txn.update(MemberRow, {member.id: {MemberRow.held: _RESTORED}})
            txn.execute(delete(SurveyRow).where(SurveyRow.member_id == member.id))
            txn.enqueue("member", [member.id], replan=True)
            txn.log("MemberHeld", _RESTORED, member=member.name)
