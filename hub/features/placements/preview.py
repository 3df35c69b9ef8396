"""What a submission would change, member by member, and each member's dry run of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import orjson
from sqlalchemy import select

from fleet_api.field_diff import Allowance
from fleet_api.identity import Identity
from fleet_api.models.operations import Diff, DiffGroup
from fleet_api.protocol import Preview
from fleet_api.reasons import Reason
from hub.decisions.revisions.compare import MOST_BYTES
from hub.decisions.revisions.contents import BuiltObjects, Contents
from hub.decisions.revisions.overrides import OverrideError
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES, SecretValues
from hub.decisions.revisions.spec_diff import IsPlain, plain_helm_values, spec_changes
from hub.decisions.scheduling.replicas import replica_shares
from hub.features.access.managers import previewer
from hub.features.gates.endpoints import endpoint_notes
from hub.features.members.selection import choose_members, selected_members, stored_weights, weigh
from hub.features.placements.arrivals import arrivals
from hub.features.placements.decrypted import secret_values_with
from hub.features.placements.dropped import dropped_chart_notes
from hub.features.placements.existing import Existing, load_existing
from hub.features.placements.history import object_changes
from hub.features.placements.kept_values import with_kept_values
from hub.features.placements.member_renders import NOT_RENDERED, ChartOutputs
from hub.features.placements.submission import Submission
from hub.features.placements.submit import Proposal, propose, refuse_cycle
from hub.features.removals.impact import predict
from hub.principal import Principal
from hub.store.bindings import binding_statuses
from hub.store.charts import read_blob
from hub.store.inventories import effective_labels, load_assignments
from hub.store.placements import load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, PlacementRow, RenderRow
from hub.store.transaction import Txn

_NOTHING = BuiltObjects({}, {})


@dataclass
class Previewed:
    diff: Diff
    request: Preview
    """The request for a member's dry run. Its manifests are filled in for each member."""
    manifests: dict[str, bytes]
    """The manifests that the works name, by digest."""
    secrets: SecretValues
    works: list[tuple[list[str], BuiltObjects]] = field(default_factory=list)
    """What would be sent, with the members that would get it."""


def preview(
    txn: Txn,
    principal: Principal,
    name: str,
    submission: Submission,
    outputs: ChartOutputs | None = None,
    *,
    show_decrypted: bool = False,
) -> Previewed:
    """What the submission would change. If it has charts, objects are compared only when `outputs` has the renders."""
    principal = previewer(txn, principal, name)
    submission = with_kept_values(txn, principal, name, submission, lock=False)
    proposal, scope = propose(txn, principal, name, submission, lock=False), principal.scope
    old, spec, contents = proposal.old, proposal.spec, proposal.contents
    refuse_cycle(txn, name, spec.depends_on)
    # Whoever may propose a change may also ask for the placement's Secret values.
    looked_up = outputs.looked_up if outputs else None
    secrets = NO_SECRET_VALUES if show_decrypted else secret_values_with(txn, old, submission, spec, looked_up)
    old_spec, bindings = (load_spec(txn, old.spec), binding_statuses(txn, old.id)) if old else (None, [])
    choice, candidates = choose_members(txn, name, old, spec, scope.members, bindings)
    current, notes = selected_members(bindings), [*submission.notes, *([] if choice.fulfilled else [choice.message])]
    if current and not (choice.selected or choice.fulfilled):
        notes.append("With no member selected, the copies that are running would stay as they are.")
        current = set()
    if old and proposal.content_digest in old.rejected:
        notes.append("This content was rolled back before, so applying it needs --allow-rolled-back.")
    notes += dropped_chart_notes(txn, old, spec) if old else ()
    # Just after an apply, the members that it is about to gain are no difference between the input and the hub.
    planned = old is not None and old.observed_generation == old.generation
    diff = Diff(
        **(dict(predict(txn, old, spec, contents, scope.members)) if old else {}),
        changed=proposal.changes_anything or (planned and choice.selected != current),
        generation=old.generation if old else None,
        spec_changes=spec_changes(old_spec, spec, secrets, _plain_values(submission, secrets, outputs))
        if old_spec
        else [],
        members_gained=sorted(choice.selected - current),
        members_lost=sorted(current - choice.selected),
        skipped=submission.skipped,
        notes=notes,
    )
    limited = scope.namespaces is not None
    request = Preview(placement=name, strategy=spec.strategy.apply_strategy, namespaced_only=limited, manifests=[])
    submitted = {contents.objects[key].digest: each.content for key, each in submission.objects.items()}
    result = Previewed(diff, request, submitted, secrets)

    labels = {each.name: each.labels for each in candidates.values()}
    shares = replica_shares(submission.replicas, weigh(spec, candidates.values(), stored_weights(bindings), old_spec))
    sent = _sent(txn, old) if old else {}
    works: dict[str, BuiltObjects | None] = {}
    with_render = cache(lambda output: contents.with_render(output, txn.digest_of))

    def contents_for(member: str) -> Contents:
        output = outputs.by_member.get(member) if outputs else None
        if isinstance(output, bytes) or not contents.charts:
            return with_render(output) if output else contents
        raise output or OverrideError(member, NOT_RENDERED, Reason.RENDER_FAILED)

    diff.notes += outputs.notes if outputs else []
    for member in sorted({*labels, *current}) if outputs or not contents.charts else ():
        if member not in labels:
            works[member] = None
            continue
        try:
            works[member] = contents_for(member).build(member, labels[member], shares.get(member, {}), txn.digest_of)
        except OverrideError as error:
            _join_group(diff, DiffGroup(members=[member], error=error.cause, reason=error.reason.value))
    _compare_works(txn, result, proposal, sent, works, outputs or ChartOutputs())
    if not labels and not current:
        stored = contents_of(txn, find_revision(txn, old)).objects if old else {}
        if changes := object_changes(txn, secrets, stored, contents.objects, result.manifests):
            diff.groups.append(DiffGroup(members=[], changes=changes))
    diff.arrivals = arrivals(txn, proposal, diff, labels)
    diff.notes += endpoint_notes(txn, spec.strategy)
    return result


def _compare_works(
    txn: Txn,
    result: Previewed,
    proposal: Proposal,
    sent: Mapping[str, BuiltObjects],
    works: Mapping[str, BuiltObjects | None],
    outputs: ChartOutputs,
) -> None:
    """Add to the diff what changes on each member. A work of None stands for a withdrawal."""
    keys = {key for work in (*sent.values(), *works.values()) if work for key in work.objects}
    content, strategy = proposal.content_digest, proposal.spec.strategy
    known = load_existing(txn, proposal.old, keys, content, makes_revision=proposal.makes_revision)
    alike: dict[object, tuple[list[str], BuiltObjects, BuiltObjects | None, Existing]] = {}
    for member, after in works.items():
        before = sent.get(member, _NOTHING)
        existing = known[member].with_render(outputs.takeovers.get(member), outputs.installing.get(member, frozenset()))
        signature = tuple(before.objects.values()), after and tuple(after.objects.values()), existing
        alike.setdefault(signature, ([], before, after, existing))[0].append(member)
    allowance = Allowance(MOST_BYTES)
    for names, before, after, existing in alike.values():
        wanted = after or _NOTHING
        result.manifests |= {**before.new_blobs, **wanted.new_blobs}
        changes = object_changes(
            txn, result.secrets, before.objects, wanted.objects, result.manifests, existing, allowance
        )
        hooks = existing.hooks(before.objects, after.objects if after else None)
        hooks = [] if strategy.apply_strategy.type == "ReportDiff" else hooks
        if changes or hooks:
            _join_group(result.diff, DiffGroup(members=names, changes=changes, hooks=hooks))
        if wanted.objects:
            result.works.append((names, wanted))


def _plain_values(submission: Submission, secrets: SecretValues, outputs: ChartOutputs | None) -> IsPlain | None:
    """The Helm values that the diff may show. Without the renders, it is unknown which of them go into a Secret."""
    if outputs is None:
        return None
    sample = [each.content for key, each in submission.objects.items() if Identity.parse(key).is_secret]
    renders = {output for output in outputs.by_member.values() if isinstance(output, bytes)}
    rendered = (each for output in renders for each in orjson.loads(output) if Identity.of(each).is_secret)
    return plain_helm_values(submission.spec, secrets, [*map(orjson.loads, sample), *rendered])


def _join_group(diff: Diff, new: DiffGroup) -> None:
    for group in diff.groups:
        if (group.error, group.changes, group.hooks) == (new.error, new.changes, new.hooks):
            group.members = sorted([*group.members, *new.members])
            return
    diff.groups.append(new)


def _sent(txn: Txn, placement: PlacementRow) -> dict[str, BuiltObjects]:
    """What each member has been sent."""
    revision, sent = cache(lambda number: contents_of(txn, find_revision(txn, placement, number))), {}
    with_render = cache(lambda number, output: revision(number).with_render(read_blob(txn, output), txn.digest_of))
    renders = select(RenderRow.binding_id, RenderRow.output).join_from(RenderRow, BindingRow)
    conditions = RenderRow.placement_id == placement.id, RenderRow.revision == BindingRow.built_revision
    outputs = dict(txn.tuples(renders.where(*conditions)))
    for row in load_assignments(txn, placement):
        if row.built_revision is not None and not row.withdrawn:
            contents, labels = revision(row.built_revision), effective_labels(row.assigned_labels, row.member_labels)
            if contents.charts:
                if not (output := outputs.get(row.id)):
                    continue
                contents = with_render(row.built_revision, output)
            try:
                sent[row.member] = contents.build(row.member, labels, row.replicas, txn.digest_of)
            except OverrideError:
                sent[row.member] = BuiltObjects(contents.objects, contents.unstored)
    return sent
