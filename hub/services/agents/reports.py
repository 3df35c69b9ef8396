"""Taking in an agent's report on one work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select

from fleet_api.protocol import Report, ReportError, ReportReply, ResourceReport
from fleet_api.reasons import Reason
from fleet_api.wording import some
from hub import metrics
from hub.services.agents.claims import settle_claims
from hub.services.agents.identity import find_lease_holder
from hub.services.agents.tally import tally
from hub.services.agents.verdicts import reported_columns
from hub.services.agents.work import NO_BINDING_FAILURE, binding_failure, publish
from hub.services.placements.availability import lock_unproven, record_if_available
from hub.store.keys import identity_of, key_of
from hub.store.schema import bindings, members, resources
from hub.store.transaction import Record, Txn, chunks

_MAX_NOTICES = 200
_BINDING = select(bindings).where(bindings.c.id == bindparam("id"), bindings.c.member_id == bindparam("member_id"))
_REPORTED = select(resources).where(
    resources.c.binding_id == bindparam("binding_id"), resources.c.id.in_(bindparam("ids", expanding=True))
)


def accept_report(txn: Txn, token: str, report: Report) -> ReportReply:
    agent = find_lease_holder(txn, token, report.instance)
    binding = txn.first(_BINDING, id=report.work, member_id=agent.id)
    if agent.hold or report.epoch != agent.epoch:
        return ReportReply(accepted=False)
    if binding is None:
        return ReportReply(accepted=False, finished=True)
    if binding.work is None or report.generation != binding.generation or report.sequence <= binding.sequence:
        return ReportReply(accepted=False)

    reported = {each.id: each for each in report.resources}
    rows = [row for ids in chunks(reported) for row in txn.all(_REPORTED, binding_id=binding.id, ids=ids)]
    settled = {row.id: row for row in rows if row.desired is None and reported[row.id].gone}
    remaining = [row for row in rows if row.id not in settled]
    told = {row.id: reported_columns(row, reported[row.id], binding.work, txn.now) for row in remaining}
    txn.update_guarded(resources, told)
    where = {"placement": binding.work["placement"], "member": agent.name, "actor": "agent"}
    _forget(txn, list(settled.values()), reported, where)
    for notice in report.notices[:_MAX_NOTICES]:
        txn.log(notice.type, notice.message, **where)

    sums = tally(txn, binding.id)
    ended = report.complete and binding.work["withdrawn"] and not sums["resource_count"]
    if ended and end_binding(txn, binding, agent):
        return ReportReply(accepted=True, finished=True)
    _save_summary(txn, binding, report, sums)
    if kinds := {
        identity_of(row.key).group_kind for row in remaining if row.namespace and reported[row.id].cluster_scoped
    }:
        _drop_namespaces(txn, agent, kinds)
    return ReportReply(accepted=True)


def record_report_error(txn: Txn, token: str, error: ReportError) -> None:
    agent = find_lease_holder(txn, token, error.instance)
    binding = txn.first(_BINDING, id=error.work, member_id=agent.id)
    if binding is None or binding.generation != error.generation:
        return
    # A failure to render says more, and must outlast the next report.
    if binding.render_error is None or binding.failure_reason == Reason.REPORT_REJECTED:
        message = f"Its agent's reports do not get through: {error.message}"
        failure = binding_failure(txn, binding, Reason.REPORT_REJECTED, message, error.message)
        txn.update(bindings, {binding.id: failure})
        txn.request("placement", [binding.placement_id], urgent=False)


def end_binding(txn: Txn, binding: Record, member: Record) -> bool:
    """Remove a withdrawn binding, unless the rollout has just given it something new."""
    unchanged = bindings.c.id == binding.id, bindings.c.intent == binding.intent, bindings.c.withdrawn
    if not txn.execute(delete(bindings).where(*unchanged)).rowcount:
        return False
    txn.request("placement", [binding.placement_id], replan=True, urgent=False)
    if member.removing:
        txn.request("member", [member.id])
    return True


def _forget(txn: Txn, rows: Sequence[Record], reported: dict[int, ResourceReport], where: dict[str, Any]) -> None:
    for ids in chunks(row.id for row in rows):
        txn.execute(delete(resources).where(resources.c.id.in_(ids)))
    outcomes = defaultdict(list)
    for row in rows:
        report = reported[row.id]
        why = report.applied.message if report.gone == "Released" else ""
        outcomes[str(report.gone), why].append(str(identity_of(row.key)))
    for (outcome, why), names in outcomes.items():
        for listed in chunks(sorted(names), 20):
            txn.log(outcome, f"{some(listed, 20)}: {why}" if why else some(listed, 20), **where)


def _save_summary(txn: Txn, binding: Record, report: Report, sums: dict[str, Any]) -> None:
    applied, available = (sums[name] == sums["resource_count"] for name in ("applied_count", "available_count"))
    summary = {
        **sums,
        "observed_generation": report.generation,
        "applied_since": (binding.applied_since or txn.now) if applied else None,
        "available_since": (binding.available_since or txn.now) if available else None,
    }
    if binding.failure_reason == Reason.REPORT_REJECTED:
        summary |= NO_BINDING_FAILURE
    bookkeeping = {"sequence": report.sequence}
    if applied and not binding.withdrawn and binding.revision == binding.rendered_revision != binding.applied_revision:
        bookkeeping["applied_revision"] = binding.revision
        metrics.PROPAGATION_SECONDS.observe(max(txn.now - binding.given_at, 0))
    may_prove = available and not binding.withdrawn and lock_unproven(txn, binding.placement_id, binding.revision)
    txn.update(bindings, {binding.id: summary | bookkeeping})
    if may_prove:
        record_if_available(txn, binding.placement_id, binding.revision)
    # Mere progress is no news to the rollout.
    progress = {"resource_count", "applied_count", "available_count", *([] if sums["failed_count"] else ["note"])}
    if any(getattr(binding, name) != value for name, value in summary.items() if name not in progress):
        txn.request("placement", [binding.placement_id], urgent=False)


def _drop_namespaces(txn: Txn, member: Record, kinds: set[str]) -> None:
    """The agent found that these kinds are cluster-scoped, so objects that looked different may be one."""
    known = txn.scalar(select(members.c.cluster_kinds).where(members.c.id == member.id))
    txn.update(members, {member.id: {"cluster_kinds": sorted({*known, *kinds})}})
    suspects = resources.c.member_id == member.id, resources.c.kind.in_([kind.rpartition("/")[2] for kind in kinds])
    changes = {}
    for id, key in txn.all(select(resources.c.id, resources.c.key).where(*suspects)):
        if (scoped := key_of(identity_of(key).scoped(kinds))) != key:
            changes[id] = {"key": scoped, "namespace": ""}
    txn.update(resources, changes)
    publish(txn, member, {id: {} for id in settle_claims(txn, member.id, {each["key"] for each in changes.values()})})
