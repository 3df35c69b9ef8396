"""What a submission would change, member by member, and each member's dry run of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import orjson
from sqlalchemy import select

from fleet_api.identity import Identity
from fleet_api.models.operations import Diff, DiffGroup, DryRun, DryRunFailure
from fleet_api.models.resources import Drift, FieldDiff, ResourceRef
from fleet_api.protocol import Preview, PreviewResult
from fleet_api.reasons import Reason, known_reason
from fleet_api.steps import events_in
from hub.decisions.revisions.contents import BuiltObjects, Contents
from hub.decisions.revisions.overrides import OverrideError
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES, SecretValues
from hub.decisions.scheduling.replicas import replica_shares
from hub.features.access.managers import previewer
from hub.features.gates.endpoints import endpoint_notes
from hub.features.members import requests
from hub.features.members.selection import choose_members, selected_members, stored_weights, weigh
from hub.features.placements.arrivals import arrivals
from hub.features.placements.decrypted import secret_values_with
from hub.features.placements.dropped import dropped_chart_notes
from hub.features.placements.history import object_changes, spec_changes
from hub.features.placements.kept_values import with_kept_values
from hub.features.placements.member_renders import NOT_RENDERED, ChartOutputs
from hub.features.placements.submission import Submission
from hub.features.placements.submit import propose, refuse_cycle
from hub.features.removals.impact import predict
from hub.principal import Principal
from hub.store import blobs
from hub.store.bindings import binding_statuses
from hub.store.charts import read_blob
from hub.store.inventories import effective_labels, load_assignments
from hub.store.member_messages import MessageMasker
from hub.store.placements import load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, MemberRow, PlacementRow, RenderRow, ResourceRow
from hub.store.secret_values import masker_for_secrets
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
        spec_changes=spec_changes(old_spec, spec, secrets) if old_spec else [],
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
    sent, adopted = (_sent(txn, old), _adopted(txn, old)) if old else ({}, {})
    alike: dict[object, tuple[list[str], BuiltObjects, BuiltObjects]] = {}
    with_render = cache(lambda output: contents.with_render(output, txn.digest_of))

    def contents_for(member: str) -> Contents:
        output = outputs.by_member.get(member) if outputs else None
        if isinstance(output, bytes) or not contents.charts:
            return with_render(output) if output else contents
        raise output or OverrideError(member, NOT_RENDERED, Reason.RENDER_FAILED)

    diff.notes += outputs.notes if outputs else []
    for member in sorted({*labels, *current}) if outputs or not contents.charts else ():
        before, after = sent.get(member, _NOTHING), _NOTHING
        if member in labels:
            try:
                after = contents_for(member).build(member, labels[member], shares.get(member, {}), txn.digest_of)
            except OverrideError as error:
                _join_group(diff, DiffGroup(members=[member], error=error.cause, reason=error.reason.value))
                continue
        signature = tuple(before.objects.values()), tuple(after.objects.values()), adopted.get(member)
        alike.setdefault(signature, ([], before, after))[0].append(member)
    for names, before, after in alike.values():
        result.manifests |= {**before.new_blobs, **after.new_blobs}
        adopted_there = adopted.get(names[0], ())
        if changes := object_changes(txn, secrets, before.objects, after.objects, result.manifests, adopted_there):
            _join_group(diff, DiffGroup(members=names, changes=changes))
        if after.objects:
            result.works.append((names, after))
    if not labels and not current:
        stored = contents_of(txn, find_revision(txn, old)).objects if old else {}
        if changes := object_changes(txn, secrets, stored, contents.objects, result.manifests):
            diff.groups.append(DiffGroup(members=[], changes=changes))
    diff.arrivals = arrivals(txn, proposal, diff, labels)
    diff.notes += endpoint_notes(txn, spec.strategy)
    return result


def ask_for_dry_runs(txn: Txn, previewed: Previewed, timeout: float) -> dict[int, str]:
    bodies: dict[str, str] = {}
    for names, work in previewed.works:
        # A hook replaces its earlier object, so a dry run against that one would predict nothing.
        plain = [ref for key, ref in work.objects.items() if not events_in(key)]
        manifests = [orjson.Fragment(previewed.manifests[ref.digest]) for ref in plain]
        bodies |= dict.fromkeys(names, blobs.put_value(txn, {**previewed.request.to_json(), "manifests": manifests}))
    return requests.ask(txn, "Preview", bodies, timeout)


def dry_runs(previewed: Previewed, answers: Mapping[str, bytes]) -> list[DryRun]:
    works = {name: work for names, work in previewed.works for name in names}
    results = {
        member: _masked(PreviewResult.model_validate_json(answer), previewed, works[member])
        for member, answer in answers.items()
    }
    return [
        DryRun(
            cluster_name=member,
            answered=member in results,
            unchecked_count=(result := results.get(member, PreviewResult())).unchecked,
            takeovers=result.takeovers,
            failures=[DryRunFailure(**dict(each), remedy=known_reason(each.reason).remedy) for each in result.failures],
        )
        for member in sorted(name for names, _ in previewed.works for name in names)
    ]


def _masked(result: PreviewResult, previewed: Previewed, work: BuiltObjects) -> PreviewResult:
    """Hide the placement's secret values in a dry run's result. An agent hides only those of the Secret at hand."""
    if not (result.failures or result.takeovers):
        return result
    # An agent drops the namespace of an object whose kind has none.
    named = {(each.kind, each.name) for each in (*result.failures, *result.takeovers)}
    manifests = defaultdict(list)
    for key, ref in work.objects.items():
        if (identity := Identity.parse(key)).is_secret or (identity.kind, identity.name) in named:
            manifests[identity.kind, identity.name].append(orjson.loads(previewed.manifests[ref.digest]))
    secrets = masker_for_secrets(each for (kind, _), alike in manifests.items() if kind == "Secret" for each in alike)

    def masker(ref: ResourceRef) -> MessageMasker:
        own = manifests.get((ref.kind, ref.name))
        return MessageMasker(
            ref.identity, previewed.secrets, secrets, previewed.secrets.of_object(*own) if own else None
        )

    for failure in result.failures:
        failure.message = masker(failure).text(failure.message)
    for takeover in result.takeovers:
        mask = masker(takeover).drift
        shown = (
            mask(Drift(path=each.path, hub_value=each.after, member_value=each.before)) for each in takeover.fields
        )
        takeover.fields = [FieldDiff(path=each.path, before=each.member_value, after=each.hub_value) for each in shown]
    return result


def _join_group(diff: Diff, new: DiffGroup) -> None:
    for group in diff.groups:
        if (group.error, group.changes) == (new.error, new.changes):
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


def _adopted(txn: Txn, placement: PlacementRow) -> dict[str, frozenset[Identity]]:
    found = defaultdict(set)
    query = select(MemberRow.name, ResourceRow.key).join_from(ResourceRow, BindingRow).join_from(BindingRow, MemberRow)
    for member, key in txn.tuples(
        query.where(BindingRow.placement_id == placement.id, ResourceRow.origin == "Adopted")
    ):
        found[member].add(Identity.parse(key))
    return {member: frozenset(identities) for member, identities in found.items()}
