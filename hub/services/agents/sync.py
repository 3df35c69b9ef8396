"""An agent's sync: renewing its lease, noticing a restored hub, and handing over the work that is new to it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import orjson
from sqlalchemy import bindparam, delete, or_, select, update

from fleet_api.protocol import ApiServerOutage, SyncRequest
from hub.services.agents.identity import find_agent, lease_taken, require_same_cluster
from hub.services.members.presence import lock_member
from hub.store import schema
from hub.store.schema import bindings, leases, members, previews, resources, tokens
from hub.store.transaction import Record, Txn

# Small works carry their small manifests. For the rest the agent asks, so that no sync keeps the others waiting.
_INLINE_RESOURCES, _INLINE_BLOB_BYTES, _INLINE_TOTAL_BYTES = 20, 16 * 1024, 1024 * 1024
_RESTORED = "Its agent has seen newer work than this hub ever sent, so the hub's database has been restored."
_b, _r, _l = bindings.c, resources.c, leases.c
_OWN_LEASE = _l.member_id == bindparam("member")
_MAY_HOLD = _OWN_LEASE, or_(_l.holder == bindparam("instance"), _l.expires_at <= bindparam("now"))
_RENEW = (
    update(leases)
    .where(*_MAY_HOLD)
    .values(holder=bindparam("instance"), expires_at=bindparam("until"), last_seen_at=bindparam("now"))
    .returning(_l.silent)
)
_DELIVERED = update(leases).where(_OWN_LEASE, _l.delivered < bindparam("cursor")).values(delivered=bindparam("cursor"))
_SMALL_AND_DUE = (
    (schema.blobs.c.digest == _r.desired)
    & (_b.resource_count <= _INLINE_RESOURCES)
    & _r.pending
    & _r.desired.is_distinct_from(_r.last_applied)
    & (schema.blobs.c.size <= _INLINE_BLOB_BYTES)
)
# One statement, so that a work and its resources are of the same generation.
_WORKS = (
    select(
        *(_b.id, _b.generation, _b.sequence, _b.work, schema.blobs.c.sealed, _r.id.label("resource_id"), _r.key),
        *(_r.version, _r.desired, _r.last_applied, _r.unconfirmed, _r.uid, _r.origin, _r.blocked_by, _r.pending),
        *(_r.state["fingerprint"].as_string(), _r.keep),
    )
    .select_from(bindings.outerjoin(resources).outerjoin(schema.blobs, _SMALL_AND_DUE))
    .where(_b.member_id == bindparam("member"), _b.cursor > bindparam("after"))
    .order_by(_b.id, _r.id)
)
_PREVIEWS = select(previews.c.id).where(
    previews.c.member_id == bindparam("member"), previews.c.cursor > bindparam("after"), previews.c.failures.is_(None)
)


@dataclass(frozen=True)
class Answer:
    member_id: int
    reply: dict[str, Any]
    """A SyncReply. It is built as plain data because a large work has thousands of resources."""
    urgent: bool
    """False if the agent would learn nothing from it, so that it can wait for news."""

    @property
    def position(self) -> tuple[int, int]:
        return self.reply["position"]["epoch"], self.reply["position"]["cursor"]


def begin_sync(txn: Txn, token: str, request: SyncRequest) -> Answer:
    agent = find_agent(txn, token)
    require_same_cluster(agent, request.cluster_uid)
    if agent.unused or agent.cluster_uid is None or (_is_ahead(request, agent) and not agent.hold):
        _admit(txn, agent, request)
        agent = find_agent(txn, token)
    until = txn.now + txn.lease_seconds
    lease = txn.first(_RENEW, member=agent.id, instance=request.instance, now=txn.now, until=until)
    if lease is None:
        raise lease_taken(agent)
    if lease.silent:
        txn.execute(update(leases).where(_l.member_id == agent.id).values(silent=False, outage=None))
        news = "Its API server answers again." if agent.outage else "Its agent is calling again."
        txn.log("MemberReturned", news, member=agent.name)
    if lease.silent or agent.last_seen_at is None:
        txn.request("member", [agent.id], replan=True)
    return _answer(txn, agent, request, urgent=agent.holder != request.instance or agent.expires_at <= txn.now)


def resume_sync(txn: Txn, token: str, request: SyncRequest) -> Answer:
    """After a wait, during which the token may have been revoked or the lease lost."""
    agent = find_agent(txn, token)
    require_same_cluster(agent, request.cluster_uid)
    if agent.holder == request.instance:
        return _answer(txn, agent, request, urgent=False)
    # The lease was given up or taken away, so this is no time to renew it.
    raise lease_taken(agent)


def record_outage(txn: Txn, token: str, outage: ApiServerOutage) -> None:
    """The lease is not renewed, so that a standby agent with a working path to the API server can take over."""
    agent = find_agent(txn, token)
    marked = update(leases).where(*_MAY_HOLD).values(silent=True, outage=outage.message)
    if not txn.execute(marked, {"member": agent.id, "instance": outage.instance, "now": txn.now}).rowcount:
        raise lease_taken(agent)
    if outage.message != agent.outage:
        txn.request("member", [agent.id], replan=True)
    if agent.outage is None:
        txn.log("MemberSilent", f"Its agent cannot use the API server: {outage.message}", member=agent.name)


def release(txn: Txn, token: str, instance: str) -> None:
    agent = find_agent(txn, token)
    txn.execute(update(leases).where(_l.member_id == agent.id, _l.holder == instance).values(holder=None, expires_at=0))


def _is_ahead(request: SyncRequest, agent: Record) -> bool:
    ours = request.seen_hub in (None, agent.hub_id)
    return ours and (request.seen.epoch, request.seen.cursor) > (agent.epoch, agent.delivered)


def _admit(txn: Txn, agent: Record, request: SyncRequest) -> None:
    """The rare parts of a sync: a token's first use, a cluster's first call, and an unannounced restore."""
    member = lock_member(txn, agent.id)
    if member is None:
        return
    require_same_cluster(member, request.cluster_uid)
    if agent.cluster_uid is None or agent.last_seen_at is None:
        txn.update(members, {member.id: {"cluster_uid": request.cluster_uid}})
        txn.log(
            "MemberJoined", f"Pinned to the cluster with kube-system UID {request.cluster_uid}.", member=member.name
        )
    if agent.unused:
        txn.execute(delete(tokens).where(tokens.c.member_id == member.id, tokens.c.id < agent.token_id))
        txn.update(tokens, {agent.token_id: {"unused": False}})
    if _is_ahead(request, agent) and not agent.hold:
        txn.update(members, {member.id: {"held": _RESTORED}})
        txn.execute(delete(schema.surveys).where(schema.surveys.c.member_id == member.id))
        txn.request("member", [member.id], replan=True)
        txn.log("MemberHeld", _RESTORED, member=member.name)


def _answer(txn: Txn, agent: Record, request: SyncRequest, *, urgent: bool) -> Answer:
    held, holding = request.held, agent.hold is not None
    full = held.epoch != agent.epoch or held.cursor > agent.cursor or holding != request.holding
    reply = {
        "hubId": agent.hub_id,
        "member": agent.name,
        "position": {"epoch": agent.epoch, "cursor": agent.cursor},
        "leaseSeconds": txn.lease_seconds,
        "hold": agent.hold,
        "full": full,
    }
    if not full and held.cursor == agent.cursor:
        return Answer(agent.id, reply, urgent)
    after = 0 if full else held.cursor
    reply["works"], reply["blobs"] = _works(txn, agent.id, after)
    if not holding:
        if agent.has_previews:
            reply["previews"] = list(txn.scalars(_PREVIEWS, member=agent.id, after=after))
        if agent.delivered < agent.cursor:
            txn.execute(_DELIVERED, {"member": agent.id, "cursor": agent.cursor})
    return Answer(agent.id, reply, urgent=True)


def _works(txn: Txn, member_id: int, after: int) -> tuple[list[dict[str, Any]], dict[str, orjson.Fragment]]:
    works, inline, room = [], {}, _INLINE_TOTAL_BYTES
    for _, group in groupby(txn.all(_WORKS, member=member_id, after=after), key=lambda row: row.id):
        rows = list(group)
        head = rows[0]
        listed = [_resource(*row[5:]) for row in rows if row.resource_id is not None]
        works.append({**head.work, "id": head.id, "generation": head.generation, "sequence": head.sequence})
        works[-1]["resources"] = listed
        for row in rows:
            if row.sealed is not None and room > 0 and row.desired not in inline:
                content = txn.keyring.open(row.sealed, row.desired)
                inline[row.desired], room = orjson.Fragment(content), room - len(content)
    return works, inline


def _resource(id: int, key: str, version: str, *rest: Any) -> dict[str, Any]:
    group, kind, namespace, name = key.split("/", 3)
    fields = ("digest", "lastApplied", "unconfirmed", "uid", "origin", "blockedBy", "pending", "fingerprint", "keep")
    known = zip(fields, rest, strict=True)
    identity = {"id": id, "group": group, "version": version, "kind": kind, "namespace": namespace, "name": name}
    return identity | {field: value for field, value in known if value}


def positions(txn: Txn) -> dict[int, tuple[int, int]]:
    """Every member's position, for waking the agents whose hint was lost."""
    epoch = txn.scalar(select(schema.hub_state.c.epoch))
    return {id: (epoch, cursor) for id, cursor in txn.all(select(members.c.id, members.c.cursor))}
