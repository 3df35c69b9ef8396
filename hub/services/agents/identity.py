"""Which member an agent speaks for, and whether it holds that member's lease."""

from __future__ import annotations

from sqlalchemy import delete, exists, select

from fleet_api.protocol import JoinRequest
from hub.errors import ConflictError, ForbiddenError
from hub.services.access.caller import IS_THIS_TOKEN, find_token, hash_token, unknown_token
from hub.services.access.tokens import issue
from hub.services.members.presence import PRESENCE, lock_member
from hub.store.schema import hub_state, leases, members, previews, tokens
from hub.store.transaction import Record, Txn

_m = members.c
_AGENT = (
    select(
        *(_m.id, _m.name, _m.cursor, _m.cluster_uid, _m.removing),
        *(leases.c.holder, leases.c.expires_at, leases.c.delivered, *PRESENCE),
        tokens.c.id.label("token_id"),
        tokens.c.unused,
        exists().where(previews.c.member_id == _m.id).label("has_previews"),
        select(hub_state.c.hub_id).scalar_subquery().label("hub_id"),
        select(hub_state.c.epoch).scalar_subquery().label("epoch"),
    )
    .select_from(tokens.join(members).join(leases))
    .where(*IS_THIS_TOKEN, tokens.c.role == "agent")
)
_LOCKED = _AGENT.with_for_update(key_share=True, of=members)


def find_agent(txn: Txn, token: str, *, lock: bool = False) -> Record:
    """The member, its lease, and the hub's id and epoch."""
    row = txn.first(_LOCKED if lock else _AGENT, token_hash=hash_token(token), now=txn.now)
    if row is not None:
        return row
    if find_token(txn, token).role == "join":
        raise ForbiddenError("This is a join token. Give it to the agent with --join-token-file.")
    raise ForbiddenError("This is not a member's token. Get one with fleethub member add or fleethub member token.")


def find_lease_holder(txn: Txn, token: str, instance: str) -> Record:
    """As `find_agent`, with the member locked, for the one agent that may speak for it."""
    agent = find_agent(txn, token, lock=True)
    if agent.holder != instance:
        raise lease_taken(agent)
    return agent


def lease_taken(agent: Record) -> ConflictError:
    return ConflictError(f"Another agent holds the lease for {agent.name}. This one takes over if that one stops.")


def require_same_cluster(member: Record, cluster_uid: str) -> None:
    if member.cluster_uid not in (None, cluster_uid):
        raise ForbiddenError(
            f"This token belongs to {member.name}, which is pinned to another cluster (kube-system UID "
            f"{member.cluster_uid}, not {cluster_uid}). Give this cluster a member of its own or, if it replaces "
            f"the other, run fleethub member rejoin {member.name}."
        )


def join(txn: Txn, join_token: str, request: JoinRequest) -> None:
    row = find_token(txn, join_token)
    if row.role != "join":
        raise ForbiddenError("This is not a join token. Get one with fleethub member add --manifest.")
    member = lock_member(txn, row.member_id)
    if member is None or not txn.execute(delete(tokens).where(tokens.c.id == row.id)).rowcount:
        raise unknown_token()
    require_same_cluster(member, request.cluster_uid)
    owner = txn.first(select(tokens.c.member_id, tokens.c.role).where(tokens.c.hash == hash_token(request.token)))
    if owner is None:
        issue(txn, request.token, name=member.name, role="agent", member_id=member.id)
    elif tuple(owner) != (member.id, "agent"):
        raise ConflictError("The agent's stored token is in use for something else. Delete it and join again.")
    txn.update(members, {member.id: {"cluster_uid": request.cluster_uid}})
