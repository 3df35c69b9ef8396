"""Which member an agent speaks for, and whether it holds that member's lease."""

from __future__ import annotations

from collections.abc import Iterable

from sqlalchemy import delete, exists, select

from fleet_api.protocol import JoinRequest
from hub.errors import ConflictError, ForbiddenError
from hub.features.access.tokens import IS_THIS_TOKEN, UNEXPIRED, find_token, hash_token, store_token, unknown_token
from hub.store.members import MemberLease, lock_members
from hub.store.rows import computed
from hub.store.schema import HubRow, LeaseRow, MemberRow, RequestRow, TokenRow
from hub.store.sets import among
from hub.store.transaction import Txn


class AgentRow(MemberLease):
    cursor = MemberRow.cursor
    cluster_uid = MemberRow.cluster_uid
    removing = MemberRow.removing
    lease_holder = LeaseRow.holder
    lease_expires_at = LeaseRow.expires_at
    delivered_cursor = LeaseRow.delivered
    protocol_version = MemberRow.protocol_version
    token_id = TokenRow.id
    token_hash = TokenRow.hash
    token_is_new = TokenRow.unused
    has_requests = computed(exists().where(RequestRow.member_id == MemberRow.id))
    hub_id = computed(select(HubRow.hub_id).scalar_subquery())
    epoch = computed(select(HubRow.epoch).scalar_subquery())


_AGENTS = AgentRow.query().join_from(MemberRow, TokenRow).where(TokenRow.role == "agent")
_FIND = _AGENTS.where(*IS_THIS_TOKEN)
_LOCK = _FIND.with_for_update(key_share=True, of=MemberRow)
_FIND_MANY = _AGENTS.where(among(TokenRow.hash, "token_hashes"), UNEXPIRED)
_LOCK_FREE = {
    table: _FIND_MANY.with_for_update(key_share=True, skip_locked=True, of=table) for table in (MemberRow, LeaseRow)
}


def find_agent(txn: Txn, token: str, *, lock: bool = False) -> AgentRow:
    if agent := txn.row(_LOCK if lock else _FIND, token_hash=hash_token(token), now=txn.now):
        return agent
    if find_token(txn, token).role == "join":
        raise ForbiddenError("This is a join token. Give it to the agent with --join-token-file.")
    raise ForbiddenError("This is not a member's token. Get one with fleethub member add or fleethub member token.")


def find_agents(txn: Txn, tokens: Iterable[str], lock: type[MemberRow | LeaseRow] | None = None) -> dict[str, AgentRow]:
    """Returns the agents by token, without unknown tokens and agents whose row another transaction has locked."""
    by_hash = {hash_token(token): token for token in tokens}
    found = txn.rows(_LOCK_FREE[lock] if lock else _FIND_MANY, token_hashes=list(by_hash), now=txn.now)
    return {by_hash[agent.token_hash]: agent for agent in found}


def find_lease_holder(txn: Txn, token: str, instance: str) -> AgentRow:
    """As `find_agent`, with the member locked, for the one agent that may speak for it."""
    agent = find_agent(txn, token, lock=True)
    if agent.lease_holder != instance:
        raise lease_taken(agent)
    return agent


def lease_taken(agent: AgentRow) -> ConflictError:
    return ConflictError(f"Another agent holds the lease for {agent.name}. This one takes over if that one stops.")


def require_same_cluster(member: AgentRow | MemberRow, cluster_uid: str) -> None:
    if member.cluster_uid not in (None, cluster_uid):
        raise ForbiddenError(
            f"This token belongs to {member.name}, which is pinned to another cluster (kube-system UID "
            f"{member.cluster_uid}, not {cluster_uid}). Give this cluster a member of its own or, if it replaces "
            f"the other, run fleethub member rejoin {member.name}."
        )


def join(txn: Txn, join_token: str, request: JoinRequest) -> None:
    row = find_token(txn, join_token)
    if row.role != "join" or row.member_id is None:
        raise ForbiddenError("This is not a join token. Get one with fleethub member add --manifest.")
    member = next(iter(lock_members(txn, [row.member_id])), None)
    if member is None or not txn.execute(delete(TokenRow).where(TokenRow.id == row.id)):
        raise unknown_token()
    require_same_cluster(member, request.cluster_uid)
    stored = txn.row(TokenRow.query().where(TokenRow.hash == hash_token(request.token)))
    if stored is None:
        store_token(txn, request.token, member.name, "agent", {TokenRow.member_id: member.id})
    elif (stored.member_id, stored.role) != (member.id, "agent"):
        raise ConflictError("The agent's stored token is in use for something else. Delete it and join again.")
    txn.update(MemberRow, {member.id: {MemberRow.cluster_uid: request.cluster_uid}})
