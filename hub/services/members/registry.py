"""Adding, changing and removing members."""

from __future__ import annotations

from sqlalchemy import delete, insert, select, update

from fleet_api.errors import LimitError
from fleet_api.models.members import Member, MemberPatch, MemberRequest, MemberWithToken
from fleet_api.spec.policy import Taint
from hub.errors import ConflictError
from hub.services.access.caller import Caller
from hub.services.access.tokens import issue
from hub.services.agents.work import ask_again
from hub.services.members.presence import find_member
from hub.services.members.views import get_member
from hub.store.schema import bindings, leases, members, placements, resources, surveys, tokens
from hub.store.transaction import Record, Txn

_MAX_LABELS, _MAX_TAINTS = 256, 100


def add_member(txn: Txn, caller: Caller, request: MemberRequest) -> MemberWithToken:
    if txn.first(select(members.c.id).where(members.c.name == request.name)):
        raise ConflictError(f"The member {request.name} exists. For a new token, run fleethub member token.")
    # The cluster may bear markers from an earlier membership, whose cursor must not look like news from the future.
    cursor = int(txn.now * 1000)
    taints = [taint.to_json() for taint in request.taints]
    row = {"name": request.name, "labels": request.labels, "taints": taints, "created_at": txn.now, "cursor": cursor}
    id = txn.scalar(insert(members).values(row).returning(members.c.id))
    txn.insert(leases, [{"member_id": id, "delivered": cursor}])
    txn.request("member", [id], replan=True)
    txn.log("MemberAdded", "Registered.", actor=caller.name, member=request.name)
    return _with_token(txn, id, request.name, request.join_token_seconds)


def new_member_token(txn: Txn, caller: Caller, name: str, join_token_seconds: int | None) -> MemberWithToken:
    member = find_member(txn, name, lock=True)
    txn.log("TokenCreated", "Its agent was issued a new token.", actor=caller.name, member=name)
    return _with_token(txn, member.id, name, join_token_seconds)


def _with_token(txn: Txn, id: int, name: str, join_seconds: int | None) -> MemberWithToken:
    expires_at = txn.now + join_seconds if join_seconds else None
    token = issue(txn, name=name, role="join" if join_seconds else "agent", member_id=id, expires_at=expires_at)
    return MemberWithToken.model_validate({**dict(get_member(txn, name)), "token": token, "tokenExpiresAt": expires_at})


def update_member(txn: Txn, caller: Caller, name: str, patch: MemberPatch) -> Member:
    member = find_member(txn, name, lock=True)
    labels = {key: value for key, value in {**member.labels, **patch.labels}.items() if value is not None}
    taints = {taint["key"]: taint for taint in member.taints if taint["key"] not in patch.remove_taints}
    taints |= {taint.key: taint.to_json() for taint in patch.add_taints}
    if len(labels) > _MAX_LABELS or len(taints) > _MAX_TAINTS:
        raise LimitError(f"A member can have {_MAX_LABELS} labels and {_MAX_TAINTS} taints. Remove some first.")
    draining = patch.draining if patch.draining is not None else member.draining and patch.cordoned is not False
    cordoned = draining or (patch.cordoned if patch.cordoned is not None else member.cordoned)
    wanted = {"labels": labels, "taints": list(taints.values()), "cordoned": cordoned, "draining": draining}
    if changes := {column: value for column, value in wanted.items() if value != getattr(member, column)}:
        txn.update(members, {member.id: changes})
        txn.request("member", [member.id], replan=True)
        words = {
            "labels": f"Labels: {', '.join(f'{key}={value}' for key, value in sorted(labels.items())) or 'none'}.",
            "taints": f"Taints: {', '.join(str(Taint(**taint)) for taint in taints.values()) or 'none'}.",
            "cordoned": "Cordoned." if cordoned else "Uncordoned.",
            "draining": "Draining." if draining else "No longer draining.",
        }
        txn.log("MemberChanged", " ".join(words[column] for column in changes), actor=caller.name, member=name)
    return get_member(txn, name)


def remove_member(txn: Txn, caller: Caller, name: str, *, delete_workloads: bool) -> None:
    member = find_member(txn, name, lock=True)
    if delete_workloads:
        txn.update(members, {member.id: {"removing": True}})
        txn.request("member", [member.id], replan=True)
        txn.log("MemberChanged", "Withdrawing its workloads before removal.", actor=caller.name, member=name)
    else:
        forget_member(txn, member)
        txn.log("MemberRemoved", "Removed. Its workloads were left running.", actor=caller.name, member=name)


def forget_member(txn: Txn, member: Record) -> None:
    request_replans(txn, member.id)
    txn.execute(delete(members).where(members.c.id == member.id))
    txn.request("member", [member.id])
    txn.wake(member.id)


def request_replans(txn: Txn, member_id: int) -> None:
    """For each placement that a change to this member may matter to."""
    bound = select(bindings.c.placement_id).where(bindings.c.member_id == member_id)
    concerned = bound.union(select(placements.c.id).where(placements.c.wants_members))
    txn.request("placement", txn.scalars(concerned), replan=True, urgent=False)


def rejoin_member(txn: Txn, caller: Caller, name: str) -> Member:
    """Unpin the member from its cluster. Nothing that was known of the old one is true of the next."""
    member = find_member(txn, name, lock=True)
    txn.update(members, {member.id: {"cluster_uid": None}})
    txn.execute(update(leases).where(leases.c.member_id == member.id).values(holder=None, expires_at=0))
    txn.execute(delete(surveys).where(surveys.c.member_id == member.id))
    txn.execute(update(tokens).where(tokens.c.member_id == member.id).values(unused=True))
    unknown = {"uid": None, "origin": None, "last_applied": None, "unconfirmed": None}
    txn.execute(update(resources).where(resources.c.member_id == member.id).values(unknown))
    ask_again(txn, member.id)
    txn.log("MemberChanged", "The next cluster to use its token takes its place.", actor=caller.name, member=name)
    return get_member(txn, name)
