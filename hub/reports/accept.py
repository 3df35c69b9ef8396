"""Taking in an agent's report on one work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import bindparam, select

from fleet_api.identity import Identity
from fleet_api.masking import is_secret_path, mask_values
from fleet_api.models.resources import Drift
from fleet_api.protocol import AWAITING_STEP, ConditionReport, Report, ReportError, ReportReply, ResourceReport
from fleet_api.reasons import Reason
from fleet_api.steps import events_in, scoped_key
from fleet_api.wording import some
from hub.access.agents import AgentRow, find_lease_holder
from hub.status.resources import NOTE_CHARACTERS, ReportedState, next_conditions
from hub.store.bindings import Transitions, failure_group, unbind
from hub.store.evidence import REASONS_WITH_EVIDENCE, FailedResource, ask_for_evidence
from hub.store.members import advance_cursors
from hub.store.resources import count_resources, delete_resources, settle_claims
from hub.store.revisions import lock_unproven, record_if_available
from hub.store.rows import Values
from hub.store.schema import BindingRow, MemberRow, ResourceRow, StoredWork
from hub.store.transaction import Txn, chunks

_MAX_NOTICES = 200
_FAILURES = frozenset(Reason)
# These are created ahead of the pre-install hooks.
_BEFORE_HOOKS = ("Namespace", "CustomResourceDefinition")
_NOT_APPLIED = ConditionReport(status="Unknown", reason="NotApplied")
_BINDING = BindingRow.query().where(BindingRow.id == bindparam("id"), BindingRow.member_id == bindparam("member_id"))
_REPORTED = ResourceRow.query().where(
    ResourceRow.binding_id == bindparam("binding_id"), ResourceRow.id.in_(bindparam("ids", expanding=True))
)


def accept_report(txn: Txn, token: str, report: Report) -> ReportReply:
    agent = find_lease_holder(txn, token, report.instance)
    binding = txn.row(_BINDING, id=report.work, member_id=agent.id)
    if agent.hold or report.epoch != agent.epoch:
        return ReportReply(accepted=False)
    if binding is None:
        return ReportReply(accepted=False, finished=True)
    if binding.work is None or report.generation != binding.generation or report.sequence <= binding.sequence:
        return ReportReply(accepted=False)

    work, reported = binding.work, {each.id: each for each in report.resources}
    rows = [row for ids in chunks(reported) for row in txn.rows(_REPORTED, binding_id=binding.id, ids=ids)]
    # All that a withdrawal still wants is its delete hooks, which go once they have run.
    gone = {row.id: row for row in rows if (row.desired is None or work.withdrawn) and reported[row.id].gone}
    remaining = [row for row in rows if row.id not in gone]
    changes = {row.id: _columns(row, reported[row.id], work, txn.now) for row in remaining}
    txn.update_guarded(ResourceRow, changes)
    if any(changes[row.id][ResourceRow.failure_group] != row.failure_group for row in remaining):
        # hub.failures.counts relies on this: a transaction that adds, removes or regroups a failure makes the
        # placement's task lag, even if the binding's summary stays the same. Its test shows a path that does not.
        txn.enqueue("placement", [binding.placement_id], urgent=False)
    failed = [each for row in remaining if (each := _newly_failed(row, reported[row.id], changes[row.id]))]
    if failed and ask_for_evidence(txn, agent.id, work.revision, failed):
        advance_cursors(txn, {agent.id: agent.cursor})
    delete_resources(txn, gone)
    notices = [(each.type, each.message) for each in report.notices[:_MAX_NOTICES]]
    for type, message in (*_removal_events((row, reported[id]) for id, row in gone.items()), *notices):
        txn.log(type, message, actor="agent", placement=work.placement, member=agent.name)

    (counts,) = count_resources(txn, [binding.id])
    if report.complete and work.withdrawn and not counts.resource_count and unbind(txn, binding):
        txn.enqueue("member", [agent.id] if agent.removing else [])
        return ReportReply(accepted=True, finished=True)
    available = counts.available_count == counts.resource_count and not binding.withdrawn
    unproven = lock_unproven(txn, binding.placement_id, work.revision) if available else None
    transitions = Transitions(txn)
    written = (row for row in remaining if reported[row.id].last_applied and not events_in(row.key))
    installed = counts.applied_count == counts.resource_count or any(row.kind not in _BEFORE_HOOKS for row in written)
    transitions.reported(binding, report, counts, installed=installed)
    cluster_scoped = (row for row in remaining if row.namespace and reported[row.id].cluster_scoped)
    if kinds := {Identity.parse(row.key).group_kind for row in cluster_scoped}:
        _drop_namespaces(txn, agent, kinds, transitions)
    transitions.save()
    if unproven:
        record_if_available(txn, unproven, binding.placement_id, work.revision)
    return ReportReply(accepted=True)


def record_report_error(txn: Txn, token: str, error: ReportError) -> None:
    binding = txn.row(_BINDING, id=error.work, member_id=find_lease_holder(txn, token, error.instance).id)
    if binding is None or binding.generation != error.generation:
        return
    # A failure to render says more, and must outlast the next report.
    if binding.error is None or binding.failure_reason == Reason.REPORT_REJECTED:
        transitions, message = Transitions(txn), f"Its agent's reports do not get through: {error.message}"
        transitions.fail(binding, Reason.REPORT_REJECTED, message, error.message)
        transitions.save()


def _columns(row: ResourceRow, report: ResourceReport, work: StoredWork, now: float) -> Values:
    identity = Identity.parse(row.key)
    # A tombstone is done only once it is gone.
    applied = report.applied.status == "True" and row.desired is not None
    health = report.available if applied and report.available else _NOT_APPLIED
    deciding = health if applied else report.applied
    failed, available = deciding.status == "False" and deciding.reason in _FAILURES, health.status == "True"
    group = failure_group(deciding.reason, deciding.cause or str(identity)) if failed else None
    same_failure = group == row.failure_group
    state: ReportedState = {
        **next_conditions(row.state, {"Applied": report.applied, "Available": health}, work.placement_generation, now),
        "drift": [_masked(each) if identity.is_secret else each for each in report.drift],
        "warnings": report.warnings,
        "fingerprint": report.fingerprint,
        "liveBytes": report.live_bytes or row.state.get("liveBytes"),
    }
    # Any other digest would let the agent read a blob that is not of its work.
    confirmed = report.last_applied and report.last_applied in (row.desired, row.last_applied, row.unconfirmed)
    # The note that counts is that of the step or hook which it waits for.
    waits = work.ordered and deciding.reason in (AWAITING_STEP, "PruneDeferred")
    note = f"{identity}: {deciding.reason}: {deciding.message.removeprefix(f'{identity}: ')}".removesuffix(": ")
    return {
        ResourceRow.pending: False,
        ResourceRow.applied: applied,
        ResourceRow.available: available,
        ResourceRow.untrackable: available and health.reason == "NotTrackable",
        ResourceRow.note: None if available or waits else note[:NOTE_CHARACTERS],
        ResourceRow.reason: deciding.reason if failed else None,
        ResourceRow.failure_group: group,
        ResourceRow.failing_since: row.failing_since if same_failure else now if failed else None,
        ResourceRow.failing_revision: row.failing_revision if same_failure else work.revision if failed else None,
        ResourceRow.last_applied: report.last_applied if confirmed else row.last_applied,
        ResourceRow.unconfirmed: None if confirmed else row.unconfirmed,
        ResourceRow.uid: report.uid or row.uid,
        ResourceRow.origin: report.origin or row.origin,
        ResourceRow.state: {name: value for name, value in state.items() if value},
    }


def _newly_failed(row: ResourceRow, report: ResourceReport, columns: Values) -> FailedResource | None:
    reason, group = columns[ResourceRow.reason], columns[ResourceRow.failure_group]
    if reason not in REASONS_WITH_EVIDENCE or (group == row.failure_group and not row.pending):
        return None
    message = (
        report.available.message if report.available and report.applied.status == "True" else report.applied.message
    )
    return FailedResource(row, report.uid or row.uid, str(group), str(reason), message)


def _masked(drift: Drift) -> Drift:
    """The agent masks these too. The hub does not depend on that."""
    if not is_secret_path(drift.path):
        return drift
    return Drift(path=drift.path, hub_value=mask_values(drift.hub_value), member_value=mask_values(drift.member_value))


def _removal_events(gone: Iterable[tuple[ResourceRow, ResourceReport]]) -> list[tuple[str, str]]:
    names = defaultdict(list)
    for row, report in gone:
        if events_in(row.key) and report.gone == "Released":
            continue
        why = f": {report.applied.message}" if report.gone == "Released" and report.applied.message else ""
        names[str(report.gone), why].append(str(Identity.parse(row.key)))
    return [(type, some(part, 20) + why) for (type, why), all in names.items() for part in chunks(sorted(all), 20)]


def _drop_namespaces(txn: Txn, agent: AgentRow, kinds: set[str], transitions: Transitions) -> None:
    """The agent found that these kinds are cluster-scoped, so objects that looked different may be one."""
    known = txn.scalar(select(MemberRow.cluster_kinds).where(MemberRow.id == agent.id)) or ()
    txn.update(MemberRow, {agent.id: {MemberRow.cluster_kinds: sorted({*known, *kinds})}})
    alike = ResourceRow.member_id == agent.id, ResourceRow.kind.in_([kind.rpartition("/")[2] for kind in kinds])
    found = txn.tuples(select(ResourceRow.id, ResourceRow.key).where(*alike))
    keys = {id: scoped for id, key in found if (scoped := scoped_key(key, kinds)) != key}
    txn.update(ResourceRow, {id: {ResourceRow.key: key, ResourceRow.namespace: ""} for id, key in keys.items()})
    if changed := settle_claims(txn, agent.id, set(keys.values())):
        cursor = advance_cursors(txn, {agent.id: agent.cursor})[agent.id]
        for counts in count_resources(txn, changed):
            transitions.publish(counts, cursor)
