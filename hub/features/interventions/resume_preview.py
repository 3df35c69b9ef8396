"""What ending a suspension would write over. The member compares its live objects with their manifests."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.member_requests import Preview, PreviewFailure, PreviewResult
from fleet_api.models.operations import DiffGroup, DryRun, DryRunFailure, HookRun, ObjectChange, ResumePreview
from fleet_api.models.placements import Binding
from fleet_api.reasons import Reason, known_reason
from fleet_api.steps import events_in
from fleet_api.wording import count, some
from hub.decisions.revisions.hooks import hooks_of_revision
from hub.decisions.revisions.refs import ManifestRef, canonical
from hub.errors import ConflictError
from hub.features.access.control import require_control
from hub.features.interventions.suspensions import (
    changed_since_review,
    find_binding,
    is_leaving,
    resume,
    resume_review_id,
    suspension_of,
)
from hub.features.members.requests import ask_one
from hub.principal import Principal
from hub.store import blobs
from hub.store.database import Database
from hub.store.member_messages import MessageMasker, message_maskers
from hub.store.members import find_member
from hub.store.placements import find_placement
from hub.store.schema import BindingRow, PlacementRow, ResourceRow, StoredWork
from hub.store.transaction import Txn

_ANSWER_SECONDS = 30
_PLANNING_SECONDS, _PAUSE_SECONDS = 10, 0.1


class _Loaded(NamedTuple):
    preview: ResumePreview
    """Without what only the member can tell."""
    request: Preview
    maskers: Mapping[Identity, MessageMasker]
    expiring: frozenset[Identity]
    """The Jobs that have run, and that their cluster removes. They are not made again."""


def preview_resume(database: Database, principal: Principal, name: str, member: str) -> ResumePreview:
    """It blocks: until the hub has acted on a change that has just come, and then until the member answers."""
    deadline = time.monotonic() + _PLANNING_SECONDS
    while (loaded := database.read(_load, principal, name, member)) is None:
        if time.monotonic() > deadline:
            raise ConflictError(f"The hub has yet to prepare the latest change to {name} for {member}. Try again.")
        time.sleep(_PAUSE_SECONDS)
    preview, (group,) = loaded.preview, loaded.preview.groups
    answer = ask_one(database, "Preview", member, loaded.request, _ANSWER_SECONDS)
    failures = PreviewResult.model_validate_json(answer).failures if answer else []
    drifted = (each for each in failures if each.reason == Reason.DRIFTED)
    group.changes[:0] = filter(None, (_overwritten(each, loaded) for each in drifted))
    refused = [_refusal(each, loaded) for each in failures if each.reason != Reason.DRIFTED]
    preview.dry_runs = [DryRun(cluster_name=member, answered=bool(answer), failures=refused)] if refused else None
    preview.groups = [group] if group.changes or group.hooks else []
    preview.answered, preview.changed = bool(answer) and not refused, bool(preview.groups or preview.members_lost)
    if refused:
        objects = count(len(refused), "object")
        preview.notes.append(f"{member} could not compare {objects}, so edits that are not shown may be overwritten.")
    if not answer:
        preview.notes.append(f"{member} does not answer, so it is not known which edits would be overwritten.")
    shown = database.digest_of(canonical([each.to_json() for each in preview.groups]))
    preview.review_id += f"-{shown[:8]}"
    return preview


def resume_as_reviewed(
    database: Database, principal: Principal, name: str, member: str, review_id: str | None
) -> Binding:
    """With a review id, the member is asked again, since someone may have made another edit after the review."""
    if review_id is not None and review_id != preview_resume(database, principal, name, member).review_id:
        raise changed_since_review(name, member)
    of_the_hub = review_id and review_id.partition("-")[0]
    return database.write(resume, principal, name, member, of_the_hub)


def _load(txn: Txn, principal: Principal, name: str, member: str) -> _Loaded | None:
    """None while the hub has yet to work out what the member is to run."""
    placement = find_placement(txn, name)
    require_control(txn, principal, placement)
    member_row = find_member(txn, member)
    binding = find_binding(txn, placement, member_row)
    leaving = is_leaving(placement, member_row, binding)
    suspension, work = suspension_of(binding, name, member), binding.work
    is_planned = placement.observed_generation == placement.generation
    if work is None or not is_planned or binding.desired_version != binding.built_version:
        return None
    rows = txn.rows(ResourceRow.query().where(ResourceRow.binding_id == binding.id).order_by(ResourceRow.key))
    plain = (
        [row for row in rows if not (events_in(row.key) or row.blocked_by)]
        if work.strategy.type != "ReportDiff"
        else []
    )
    repairs = work.strategy.when_to_apply != "IfNotDrifted"
    written = [row for row in plain if row.desired and (repairs or row.desired != row.last_applied)]
    manifests = blobs.load_manifests(txn, (str(row.desired) for row in written))
    group = DiffGroup(members=[member], changes=_removals(plain, work), hooks=_hooks(rows, work))
    preview = ResumePreview(
        changed=False,
        groups=[group],
        members_lost=[member] if leaving else [],
        notes=[*_notes(placement, binding, member, leaving=leaving), *_later_removals(binding)],
        suspension=suspension.view(member),
        revision=work.revision,
        review_id=resume_review_id(txn, binding, suspension, leaving=leaving),
        answered=False,
    )
    request = Preview(
        placement=name,
        strategy=work.strategy.model_copy(update={"type": "ReportDiff", "health_checks": []}),
        namespaced_only=work.namespaced_only,
        obeys_tool_marks=work.obeys_tool_marks,
        manifests=[manifests[str(row.desired)] for row in written],
    )
    # An agent names an object as its manifest does, which for a cluster-scoped kind may be with a namespace.
    identities = {row.id: Identity.of(manifests[str(row.desired)]) for row in written}
    maskers = {identities[id]: masker for id, masker in message_maskers(txn, written).items()}
    unchanged = (row for row in written if row.desired == row.last_applied)
    expiring = frozenset(identities[row.id] for row in unchanged if _expires(manifests[str(row.desired)]))
    return _Loaded(preview, request, maskers, expiring)


def _expires(manifest: Manifest) -> bool:
    return Identity.of(manifest).group_kind == "batch/Job" and "ttlSecondsAfterFinished" in manifest.get("spec", {})


def _removals(rows: Sequence[ResourceRow], work: StoredWork) -> list[ObjectChange]:
    def stays(row: ResourceRow) -> bool:
        return row.keep or (row.origin == "Adopted" and not (work.prune_adopted or row.from_helm))

    return [
        ObjectChange(
            **Identity.parse(row.key)._asdict(), version=row.version, action="Release" if stays(row) else "Prune"
        )
        for row in rows
        if row.desired is None and row.uid
    ]


def _hooks(rows: Sequence[ResourceRow], work: StoredWork) -> list[HookRun]:
    """The hooks of the work that its agent has not reported as run."""
    due = {row.key: ManifestRef(row.version, row.desired, row.step) for row in rows if row.desired and not row.applied}
    return [] if work.moved or work.strategy.type == "ReportDiff" else hooks_of_revision(due, work.operation, {})


def _later_removals(binding: BindingRow) -> list[str]:
    if not binding.retained:
        return []
    objects = some([str(Identity.parse(key)) for key in binding.retained], 50)
    return [f"Dropped, and pruned afterwards unless the removal is held or another placement takes over: {objects}."]


def _notes(placement: PlacementRow, binding: BindingRow, member: str, *, leaving: bool) -> list[str]:
    if leaving:
        return [
            f"{placement.name} is leaving {member}, so its objects there are removed once the suspension has ended."
        ]
    if binding.error:
        return [f"Nothing is written on {member} until this is mended: {binding.error}"]
    if binding.revision == placement.revision:
        has_failed = placement.rollout.state == "Halted"
        return [f"Revision {placement.revision} has failed. {placement.rollout.message}"] if has_failed else []
    return [
        f"Revision {placement.revision} has not reached {member}, which would run revision {binding.revision}. If the "
        f"newer one has your fix, wait for it: see `fleethub status {placement.name}`."
    ]


def _overwritten(failure: PreviewFailure, loaded: _Loaded) -> ObjectChange | None:
    ref = {**failure.identity._asdict(), "version": failure.version}
    if (masker := loaded.maskers.get(failure.identity)) is None:
        return None
    if [each.path for each in failure.drift] == ["/"]:
        return None if failure.identity in loaded.expiring else ObjectChange(**ref, action="Create")
    return ObjectChange(**ref, action="Change", fields=[masker.field(each.as_diff()) for each in failure.drift])


def _refusal(failure: PreviewFailure, loaded: _Loaded) -> DryRunFailure:
    masker = loaded.maskers.get(failure.identity)
    said = {"reason": failure.reason, "message": masker.text(failure.message) if masker else ""}
    ref = {**failure.identity._asdict(), "version": failure.version}
    return DryRunFailure(**ref, **said, remedy=known_reason(failure.reason).remedy)
