"""The member task: render each of one member's bindings that has changed, and wake its agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, select

from fleet_api.reasons import Reason
from hub.rendering.errors import OverrideError
from hub.services.agents.claims import settle_claims
from hub.services.agents.inventory import record_desired
from hub.services.agents.reports import end_binding
from hub.services.agents.work import NO_BINDING_FAILURE, binding_failure, publish
from hub.services.members.presence import lock_member
from hub.services.members.registry import forget_member, request_replans
from hub.services.placements.contents import Entry, contents_of, tailor_contents
from hub.store import blobs, queue
from hub.store.keys import identity_of, key_of
from hub.store.queue import Job
from hub.store.schema import UNRENDERED, bindings, placements, resources, revisions
from hub.store.transaction import Record, Txn

_b, _v = bindings.c, revisions.c
_CHANGED = (
    select(
        *_b["id", "placement_id", "revision", "replicas", "withdrawn", "abandon", "retry", "intent", "rendered_intent"],
        *_b[
            "work", "generation", "render_error", "failure_group", "failing_since", "failed_count", "labels", "retained"
        ],
        *_v["content", "options", "object_count", "apply_strategy", "namespaced_only", "forced_rollback"],
        _v.id.label("revision_id"),
        _v.generation.label("placement_generation"),
        placements.c.name.label("placement"),
    )
    .select_from(
        bindings.join(placements).outerjoin(
            revisions, (_v.placement_id == _b.placement_id) & (_v.number == _b.revision)
        )
    )
    .where(_b.member_id == bindparam("member_id"), UNRENDERED)
    .order_by(_b.id)
)


def reconcile_member(txn: Txn, id: int) -> None:
    job = Job("member", id)
    member = lock_member(txn, id)
    ticket = queue.read(txn.connection, job)
    if ticket is None:
        return
    txn.finish(job, ticket)
    if member is None:
        return
    if ticket.replan:
        request_replans(txn, id)
    news: dict[int, dict[str, Any]] = {}
    quiet: dict[int, dict[str, Any]] = {}
    keys: set[str] = set()
    for binding in txn.all(_CHANGED, member_id=id):
        if binding.withdrawn and (binding.work is None or member.cluster_uid is None):
            # No cluster has anything of it.
            keys |= set(txn.scalars(select(resources.c.key).where(resources.c.binding_id == binding.id)))
            end_binding(txn, binding, member)
            continue
        try:
            desired = {} if binding.withdrawn else _render(txn, member, binding)
        except OverrideError as error:
            quiet[binding.id] = _failure(txn, binding, error)
            continue
        work = _work(binding)
        keys |= record_desired(txn, member, binding, desired, work)
        rendered = {"work": work, "rendered_intent": binding.intent, "rendered_revision": work["revision"]}
        news[binding.id] = {**NO_BINDING_FAILURE, **rendered, "generation": binding.generation + 1}
        if binding.render_error or binding.failed_count:
            txn.request("placement", [binding.placement_id], urgent=False)
    publish(txn, member, {id: {} for id in settle_claims(txn, member.id, keys)} | news, quiet)
    if member.removing and not txn.first(select(_b.id).where(_b.member_id == id).limit(1)):
        forget_member(txn, member)
        txn.log("MemberRemoved", "Removed, after its workloads were withdrawn.", member=member.name)


def _render(txn: Txn, member: Record, binding: Record) -> Mapping[str, Entry]:
    labels = member.labels if binding.labels is None else binding.labels
    work = tailor_contents(txn, contents_of(txn, binding), member.name, labels, binding.replicas)
    blobs.put(txn, list(work.new_blobs.values()))
    if not member.cluster_kinds:
        return work.entries
    desired: dict[str, Entry] = {}
    for key, entry in work.entries.items():
        identity = identity_of(key).scoped(member.cluster_kinds)
        if desired.setdefault(key_of(identity), entry) is not entry:
            raise OverrideError(member.name, f"{identity} is given in two namespaces, but its kind has none. Keep one.")
    return desired


def _work(binding: Record) -> dict[str, Any]:
    if binding.withdrawn:
        return {**binding.work, "retry": binding.retry, "withdrawn": True, "abandon": binding.abandon}
    return {
        "placement": binding.placement,
        "placementGeneration": binding.placement_generation,
        "revision": binding.revision,
        "retry": binding.retry,
        "strategy": binding.apply_strategy,
        "namespacedOnly": binding.namespaced_only,
        "withdrawn": False,
        "forcedRollback": binding.forced_rollback,
    }


def _failure(txn: Txn, binding: Record, error: OverrideError) -> dict[str, Any]:
    """The member keeps the work that it has."""
    txn.request("placement", [binding.placement_id], urgent=False)
    failure = binding_failure(txn, binding, Reason.OVERRIDE_FAILED, str(error), f"{binding.placement}: {error.cause}")
    return {**failure, "rendered_intent": binding.intent}
