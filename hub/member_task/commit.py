"""Saving what was rendered as placed resources, before any agent hears of it, and then publishing it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from sqlalchemy import bindparam, select

from fleet_api.identity import Identity
from fleet_api.protocol import STEPS_FEATURE
from fleet_api.reasons import Reason
from fleet_api.steps import DELETE_EVENTS, events_in, scoped_key
from hub.member_task.evidence import ask_before_rollback
from hub.member_task.hooks import becoming_hooks
from hub.member_task.render import RenderedBinding
from hub.rendering.contents import ManifestRef
from hub.rendering.render import OverrideError
from hub.store import blobs
from hub.store.bindings import Transitions, unbind
from hub.store.members import advance_cursors, forget_member, lock_members, replan_for
from hub.store.queue import Job
from hub.store.resources import UNREPORTED, count_resources, settle_claims
from hub.store.rows import Projection, Values
from hub.store.schema import UNRENDERED, BindingRow, MemberRow, ResourceRow, RevisionObjectRow, RevisionRow, StoredWork
from hub.store.transaction import Txn


class _Placed(Projection):
    id = ResourceRow.id
    key = ResourceRow.key
    version = ResourceRow.version
    desired = ResourceRow.desired
    last_applied = ResourceRow.last_applied
    unconfirmed = ResourceRow.unconfirmed
    step = ResourceRow.step
    reason = ResourceRow.reason
    pending = ResourceRow.pending


_TOO_OLD = "its agent is too old for steps and hooks"
_PLACED = _Placed.query().where(ResourceRow.binding_id == bindparam("binding_id")).order_by(ResourceRow.id)
_OF_MEMBERS = BindingRow.member_id.in_(bindparam("ids", expanding=True))
_UNRENDERED = BindingRow.query().where(_OF_MEMBERS, UNRENDERED).order_by(BindingRow.id).with_for_update(key_share=True)


def commit(txn: Txn, jobs: Sequence[Job], rendered: Sequence[RenderedBinding]) -> None:
    members = {row.id: row for row in lock_members(txn, [job.key.id for job in jobs])}
    for job in jobs:
        txn.finish(job)
    if replanned := [job.key.id for job in jobs if job.replan and job.key.id in members]:
        replan_for(txn, replanned)
    by_version = {(each.source.id, each.source.desired_version): each for each in rendered}
    # Many members share what a chart or an override gave.
    results = (each.result[1].new_blobs for each in rendered if isinstance(each.result, tuple))
    blobs.put(txn, list({digest: content for new in results for digest, content in new.items()}.values()))
    transitions = Transitions(txn)
    member_of_published: dict[int, int] = {}
    changed_keys: dict[int, set[str]] = defaultdict(set)
    for binding in txn.rows(_UNRENDERED, ids=list(members)) if rendered else ():
        # One that has changed since it was loaded has asked for another run.
        if (result := by_version.get((binding.id, binding.desired_version))) is None:
            continue
        member = members[binding.member_id]
        try:
            work, desired = _desired(txn, member, binding, result)
        except OverrideError as error:
            transitions.fail(binding, error.reason, str(error), f"{result.source.placement}: {error.cause}")
            continue
        if work is None:
            changed_keys[member.id] |= {row.key for row in txn.rows(_PLACED, binding_id=binding.id)}
            unbind(txn, binding)
            continue
        if work.ordered and not _follows_steps(member):
            message = f"{member.name}: {_TOO_OLD}, so it gets nothing of revision {work.revision}. Upgrade the agent."
            transitions.fail(binding, Reason.AGENT_TOO_OLD, message, _TOO_OLD)
            continue
        ask_before_rollback(txn, binding, work)
        if binding.work and work.ordered and not work.withdrawn:
            changed_keys[member.id] |= becoming_hooks(txn, binding, work, desired)
        changed_keys[member.id] |= _save_resources(txn, member, binding, work, desired)
        transitions.rendered(binding, work)
        member_of_published[binding.id] = member.id
        if binding.error or binding.failed_count:
            txn.enqueue("placement", [binding.placement_id], urgent=False)
    for member_id, keys in changed_keys.items():
        member_of_published |= dict.fromkeys(settle_claims(txn, member_id, keys), member_id)
    cursors = advance_cursors(txn, {id: members[id].cursor for id in member_of_published.values()})
    for counts in count_resources(txn, member_of_published):
        transitions.publish(counts, cursors[member_of_published[counts.id]])
    transitions.save()
    for member in members.values():
        if member.removing and not txn.scalar(select(BindingRow.id).where(BindingRow.member_id == member.id).limit(1)):
            forget_member(txn, member.id)
            txn.log("MemberRemoved", "Removed, after its workloads were withdrawn.", member=member.name)


def _desired(
    txn: Txn, member: MemberRow, binding: BindingRow, rendered: RenderedBinding
) -> tuple[StoredWork | None, Mapping[str, ManifestRef]]:
    """The work and its objects. There is no work for a withdrawal of what no cluster has. Raises OverrideError."""
    if isinstance(rendered.result, OverrideError):
        raise rendered.result
    if rendered.result is None:
        return _withdrawal(txn, member, binding, binding.work) if binding.work and member.cluster_uid else (None, {})
    work, objects = rendered.result
    desired = _scoped(member, objects.objects) if member.cluster_kinds else objects.objects
    ordered = any(map(events_in, desired)) or len({ref.step or 0 for ref in desired.values()}) > 1
    return work.model_copy(update={"ordered": ordered}), desired


def _scoped(member: MemberRow, objects: Mapping[str, ManifestRef]) -> Mapping[str, ManifestRef]:
    scoped: dict[str, ManifestRef] = {}
    for key, ref in objects.items():
        if scoped.setdefault(key := scoped_key(key, member.cluster_kinds), ref) is not ref:
            cause = f"{Identity.parse(key)} is given in two namespaces, but its kind has none. Keep one."
            raise OverrideError(member.name, cause)
    return scoped


def _withdrawal(
    txn: Txn, member: MemberRow, binding: BindingRow, held: StoredWork
) -> tuple[StoredWork, Mapping[str, ManifestRef]]:
    """All that stays desired is the delete hooks of the work that the member has."""
    ordered = held.ordered and _follows_steps(member)
    runs_hooks = ordered and not (binding.abandon or binding.skip_delete_hooks)
    hooks = {
        row.key: ManifestRef(row.version, row.desired, row.step)
        for row in (txn.rows(_PLACED, binding_id=binding.id) if runs_hooks else ())
        if row.desired and DELETE_EVENTS.intersection(events_in(row.key))
    }
    # A member can be selected again before its withdrawal has ended, and the next one must run the hooks anew.
    withdrawal = held.withdrawal if held.withdrawn else binding.desired_version
    changes = {"retry": binding.retry, "withdrawn": True, "abandon": binding.abandon, "ordered": ordered}
    return held.model_copy(update={**changes, "withdrawal": withdrawal}), hooks


def _follows_steps(member: MemberRow) -> bool:
    """An agent that has yet to call is expected to. If it cannot, its first sync has its works rendered again."""
    return member.features is None or STEPS_FEATURE in member.features


def _save_resources(
    txn: Txn, member: MemberRow, binding: BindingRow, work: StoredWork, desired: Mapping[str, ManifestRef]
) -> set[str]:
    """Make the binding's placed resources match `desired`, with a tombstone for each that is no longer wanted.

    Returns the keys whose claim may have changed.
    """
    claims, old = work.strategy.type != "ReportDiff", binding.work or work
    new_rules = (old.strategy, old.namespaced_only) != (work.strategy, work.namespaced_only)
    new_run = (old.run, old.withdrawn) != (work.run, work.withdrawn)
    retained = {scoped_key(key, member.cluster_kinds) for key in binding.retained or ()}
    kept = cache(lambda: _kept(txn, binding.placement_id, member))
    missing = dict(desired)
    changes: dict[int, Values] = {}
    keys = set()
    for row in txn.rows(_PLACED, binding_id=binding.id) if binding.work else ():
        ref = missing.pop(row.key, None)
        ref = ref or (ManifestRef(row.version, row.desired, row.step) if row.desired and row.key in retained else None)
        version, digest, step = ref or (row.version, None, row.step)
        is_hook = bool(events_in(row.key))
        if digest != row.desired or new_rules or (step or 0) != row.step or (is_hook and new_run):
            unconfirmed = row.desired if row.desired not in (None, digest, row.last_applied) else row.unconfirmed
            wanted = {
                **UNREPORTED,
                ResourceRow.version: version,
                ResourceRow.desired: digest,
                ResourceRow.step: step or 0,
            }
            if row.desired and not digest:
                wanted[ResourceRow.keep] = row.key in kept()
            wanted[ResourceRow.claims] = claims and not is_hook
            changes[row.id] = {**wanted, ResourceRow.unconfirmed: None if is_hook else unconfirmed}
            keys.add(row.key)
        elif not row.pending and (row.reason or digest is None):
            # It counts as failing until the agent says otherwise, but it gets another chance.
            changes[row.id] = {ResourceRow.pending: True}
    txn.update_guarded(ResourceRow, changes)
    owner = {ResourceRow.binding_id: binding.id, ResourceRow.placement_id: binding.placement_id}
    rows: list[Values] = []
    for key, ref in missing.items():
        _, kind, namespace, name = Identity.parse(key)
        named = {ResourceRow.key: key, ResourceRow.kind: kind, ResourceRow.namespace: namespace, ResourceRow.name: name}
        stored = {ResourceRow.version: ref.version, ResourceRow.desired: ref.digest, ResourceRow.step: ref.step or 0}
        claim = {ResourceRow.member_id: member.id, ResourceRow.claims: claims and not events_in(key)}
        rows.append({**owner, **named, **stored, **claim})
    txn.insert(ResourceRow, rows)
    return keys | missing.keys()


def _kept(txn: Txn, placement_id: int, member: MemberRow) -> set[str]:
    """The objects whose newest manifest forbids pruning. The member may never have been sent that one."""
    own = select(RevisionObjectRow.key).join(RevisionRow).where(RevisionRow.placement_id == placement_id)
    ever_kept = own.where(RevisionObjectRow.kept).correlate(None)
    history = own.add_columns(RevisionObjectRow.kept).where(RevisionObjectRow.key.in_(ever_kept))
    newest: dict[str, bool] = dict(txn.tuples(history.order_by(RevisionRow.number)))
    return {scoped_key(key, member.cluster_kinds) for key, kept in newest.items() if kept}
