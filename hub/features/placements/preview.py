"""What a submission would change, member by member, and each member's dry run of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import orjson

from fleet_api.identity import Identity
from fleet_api.member_requests import Preview
from fleet_api.models.operations import Diff, DiffGroup
from fleet_api.wording import count
from hub.decisions.revisions.contents import BuiltObjects
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES, SecretValues
from hub.decisions.revisions.spec_diff import IsPlain, plain_helm_values, spec_changes
from hub.decisions.scheduling.replicas import replica_shares
from hub.features.access.managers import previewer
from hub.features.gates.endpoints import endpoint_notes
from hub.features.members.selection import choose_members, selected_members, stored_weights, weigh
from hub.features.placements.arrivals import arrivals
from hub.features.placements.decrypted import secret_values_with
from hub.features.placements.dropped import dropped_chart_notes
from hub.features.placements.history import object_changes, variant_changes
from hub.features.placements.kept_values import with_kept_values
from hub.features.placements.member_diffs import MemberDiffs, Target, compare_members
from hub.features.placements.member_renders import ChartOutputs
from hub.features.placements.submission import Submission
from hub.features.placements.submit import propose, refuse_cycle
from hub.features.removals.impact import predict
from hub.principal import Principal
from hub.store.bindings import binding_statuses
from hub.store.placements import load_spec
from hub.store.revisions import contents_of, find_revision
from hub.store.transaction import Txn


@dataclass
class Previewed:
    diff: Diff
    request: Preview
    """The request for a member's dry run. Its manifests are filled in for each member."""
    manifests: dict[str, bytes]
    """The manifests that the works name, by digest."""
    secrets: SecretValues
    works: list[tuple[list[str], BuiltObjects]]
    """What would be sent, with the members that would get it."""
    installing: set[str]
    """The members on which the change is an install, unless their dry run finds another tool's objects."""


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
    refuse_cycle(txn, name, spec.dependency_names)
    # Whoever may propose a change may also ask for the placement's Secret values.
    looked_up = outputs.looked_up if outputs else None
    secrets = NO_SECRET_VALUES if show_decrypted else secret_values_with(txn, old, submission, spec, looked_up)
    old_spec, bindings = (load_spec(txn, old.spec), binding_statuses(txn, old.id)) if old else (None, [])
    forecasts = outputs.forecasts if outputs else None
    choice, candidates = choose_members(
        txn, name, old, spec, scope.members, bindings, contents=contents, forecasts=forecasts
    )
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
        members_gained=sorted(choice.selected - current),
        members_lost=sorted(current - choice.selected),
        skipped=submission.skipped,
        notes=notes,
    )
    limited = scope.namespaces is not None
    # A dry run judges no health, and an older agent would refuse an expression.
    strategy = spec.strategy.apply_strategy.model_copy(update={"health_checks": []})
    obeys = old is None or proposal.makes_revision or find_revision(txn, old).obeys_tool_marks
    request = Preview(placement=name, strategy=strategy, namespaced_only=limited, obeys_tool_marks=obeys, manifests=[])
    submitted = {txn.digest_of(each.content): each.content for _, _, each in submission.numbered_objects()}
    labels = {each.name: each.labels for each in candidates.values()}
    shares = replica_shares(submission.replicas, weigh(spec, candidates.values(), stored_weights(bindings), old_spec))
    compared = MemberDiffs(submitted)
    if outputs or not contents.charts:
        strategy, renders = spec.strategy.apply_strategy, outputs or ChartOutputs()
        target = Target(contents, proposal.content_digest, proposal.makes_revision, strategy, renders, labels, shares)
        target = replace(target, prune_adopted=spec.strategy.delete_strategy.prune_adopted)
        compared = compare_members(txn, old, target, secrets, losing=current - labels.keys(), unstored=submitted)
        diff.groups = compared.groups
        diff.notes += renders.notes
        if contents.charts and old and not old.removal:
            diff.notes += _unforeseen_notes(diff)
    if not labels and not current:
        stored = contents_of(txn, find_revision(txn, old)) if old else None
        if changes := object_changes(txn, secrets, stored.objects if stored else {}, contents.objects, submitted):
            diff.groups.append(DiffGroup(members=[], changes=changes))
        diff.groups += variant_changes(txn, secrets, stored, contents, submitted)
    if old_spec:
        diff.spec_changes = spec_changes(
            old_spec, spec, secrets, _plain_values(submission, secrets, outputs, compared, diff)
        )
    diff.arrivals = arrivals(txn, proposal, diff, labels)
    diff.notes += endpoint_notes(txn, spec.strategy)
    return Previewed(diff, request, compared.manifests, secrets, compared.works, compared.installing)


def _unforeseen_notes(diff: Diff) -> list[str]:
    """The diff's `removal` is the one that `apply` would give, which knows only the trial of the charts."""
    pruned = sum(len(group.members) for group in diff.groups for each in group.changes if each.action == "Prune")
    if (more := pruned - (diff.removal.object_count if diff.removal else 0)) <= 0:
        return []
    return [
        f"The members' own renders remove {count(more, 'object')} that apply cannot foresee. "
        "That is judged during the rollout, and may need fleethub confirm."
    ]


def _plain_values(
    submission: Submission, secrets: SecretValues, outputs: ChartOutputs | None, compared: MemberDiffs, diff: Diff
) -> IsPlain | None:
    """The Helm values that the diff may show. Without all renders, it is unknown which of them go into a Secret."""
    if (outputs is None and submission.charts) or any(group.error for group in diff.groups):
        return None
    if submission.spec.variables and not compared.works:
        return None
    sample = [each.content for key, each in submission.objects.items() if Identity.parse(key).is_secret]
    built = {
        ref.digest for _, work in compared.works for key, ref in work.objects.items() if Identity.parse(key).is_secret
    }
    sample += [compared.manifests[digest] for digest in built if digest in compared.manifests]
    renders = {output for output in (outputs.by_member.values() if outputs else ()) if isinstance(output, bytes)}
    rendered = (each for output in renders for each in orjson.loads(output) if Identity.of(each).is_secret)
    changes = [change for group in diff.groups for change in group.changes]
    return plain_helm_values(submission.spec, secrets, [*map(orjson.loads, sample), *rendered], changes)
