"""Creating or replacing a placement."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal, NamedTuple

from sqlalchemy import delete, select

from fleet_api.errors import InputError
from fleet_api.models.placements import ApplyResult
from fleet_api.models.removals import Impact
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.strategy import Confirm, Strategy
from fleet_api.wording import count
from hub.decisions.revisions.charts import Charts
from hub.decisions.revisions.contents import Contents
from hub.decisions.revisions.credit import MOST_LISTED_COMMITS, UNKNOWN_AUTHORS
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.secret_values import NO_SECRET_VALUES
from hub.decisions.revisions.unmasking import unmask_spec
from hub.decisions.revisions.variants import VariantIndex
from hub.errors import ForbiddenError, RolledBackError, StaleError
from hub.features.access.approvals import drop_outdated_approvals, require_approvals_kept
from hub.features.access.control import refuse_hidden_name, require_control
from hub.features.access.grants import grant_notes
from hub.features.access.managers import allow_direct_change
from hub.features.gates.endpoints import endpoint_notes, require_queries_allowed
from hub.features.placements.decrypted import decrypted_columns, learn_decrypted, secret_values_with, with_carried_over
from hub.features.placements.dropped import dropped_chart_notes, mark_kept_objects
from hub.features.placements.history import record_policy
from hub.features.placements.kept_values import with_kept_values
from hub.features.placements.placement_task.dependencies import wake_dependencies
from hub.features.placements.submission import Submission
from hub.features.placements.views import placement_view
from hub.features.removals.consent import record_consent
from hub.features.removals.impact import predict
from hub.principal import Principal, within
from hub.store import blobs
from hub.store.charts import encode_with_sets
from hub.store.inventories import inventories_of, load_assignments
from hub.store.placements import is_readable, load_spec, next_generation, placement_or_none
from hub.store.revisions import add_revision, authors_of, find_revision
from hub.store.rows import Values
from hub.store.schema import DependencyRow, PlacementRow, RevisionObjectRow, RevisionRow
from hub.store.secret_values import secret_values_of
from hub.store.transaction import Lock, Txn

Result = Literal["Created", "Changed", "Unchanged"]


@dataclass(frozen=True)
class Proposal:
    """A submission that its author may make, set beside what is stored."""

    old: PlacementRow | None
    spec: PlacementSpec
    """The submitted spec, with the stored values in place of masks."""
    contents: Contents
    content_digest: str
    makes_revision: bool
    changes_anything: bool
    namespace_limits: list[list[str]] | None = None
    """The author's namespace limits. They are kept for charts, whose output and lookups are not known yet."""


class Submitted(NamedTuple):
    placement: PlacementRow
    result: Result
    impact: Impact
    notes: list[str]


def require_within_scope(principal: Principal, name: str, members: Sequence[str], namespaces: Sequence[str]) -> None:
    principal.require_placement(name)
    principal.require_members(members)
    principal.require_namespaces(namespaces)


def propose(txn: Txn, principal: Principal, name: str, submission: Submission, *, lock: bool) -> Proposal:
    require_within_scope(principal, name, submission.spec.policy.cluster_names, submission.namespaces)
    if old := placement_or_none(txn, name, lock=lock):
        require_control(txn, principal, old)
    old_spec = load_spec(txn, old.spec) if old else None
    secrets = secret_values_of(txn, old.id) if old and submission.spec.overrides else NO_SECRET_VALUES
    spec = unmask_spec(submission.spec, old_spec, secrets)
    contents, tried = submission.contents(spec, txn.digest_of), submission.charts
    assert bool(tried) == spec.is_rendered, "try_charts comes first"
    options = _options(spec).essence()
    listed = [ref.digest for key, ref in contents.objects.items() if not (tried and key in tried.sample)]
    parts = [options, listed, *([txn.digest_of(tried.files)] if tried else [])]
    digest = txn.digest_of(canonical([*parts, *(contents.variants.essence() if contents.variants else ())]))
    if tried:
        charts = Charts(digest, spec.helm_sources, tried.trial, tried.sample, frozenset(submission.replicas))
        contents = replace(contents, charts=charts)
    # Applying again what is being deleted brings it back, through a rollout of its own.
    latest = find_revision(txn, old) if old and old.deleted_at is None else None
    limited = principal.scope.namespaces is not None
    limits = [principal.scope.namespaces] if tried and principal.scope.namespaces is not None else None
    stored = latest and (latest.content, latest.namespaced_only, latest.namespace_limits)
    revised = stored != (digest, limited, limits)
    changed = old is None or revised or (old.member_scope, old_spec) != (principal.scope.members, spec)
    if old:
        require_approvals_kept(txn, principal, old, spec.strategy, new_content=not latest or latest.content != digest)
    if principal.private:
        _require_readable(
            txn, principal, set(spec.dependency_names) - set(old_spec.dependency_names if old_spec else ())
        )
        require_queries_allowed(txn, principal, name, spec.strategy, old_spec.strategy if old_spec else Strategy())
    return Proposal(old, spec, contents, digest, revised, changed, limits)


def _require_readable(txn: Txn, principal: Principal, names: set[str]) -> None:
    """Refuse a dependency that the caller cannot read, because the wait for it would show where it is available."""
    by_name = [each.placements for each in principal.readable or () if not (each.members or each.namespaces)]
    for name in sorted(names):
        if not (any(within(globs, name) for globs in by_name) or is_readable(txn, name)):
            raise ForbiddenError(f"dependsOn names {name}, which the {principal} cannot read. An admin can add that.")


def submit(
    txn: Txn,
    principal: Principal,
    name: str,
    submission: Submission,
    if_match: str | None,
    allow_rolled_back: bool,
    shown: str | None = None,
) -> ApplyResult:
    """Create or replace the placement. `shown` is the id of a removal that the author has seen and confirms."""
    placement, result, impact, notes = store(txn, principal, name, submission, if_match, allow_rolled_back, shown)
    notes += strategy_notes(txn, submission.spec.strategy)
    view = placement_view(txn, placement)
    return ApplyResult(**dict(view), **dict(impact), result=result, skipped=submission.skipped, notes=notes)


def store(
    txn: Txn,
    principal: Principal,
    name: str,
    submission: Submission,
    if_match: str | None = None,
    allow_rolled_back: bool = False,
    shown: str | None = None,
) -> Submitted:
    """As `submit`, for a caller that shows the placement to nobody.

    Whatever can make the same input a change, a refusal or another note has to be in `inputs.find_unchanged` too.
    """
    if principal.private:
        refuse_hidden_name(txn, principal, name)
    submission = with_kept_values(txn, principal, name, submission, lock=True)
    proposal = propose(txn, principal, name, submission, lock=True)
    old, spec, digest = proposal.old, proposal.spec, proposal.content_digest
    require_match(name, old, if_match)
    allow_direct_change(txn, principal, old)
    impact, notes, confirm = Impact(), list(submission.notes), spec.strategy.delete_strategy.confirm
    columns: Values = {PlacementRow.member_scope: principal.scope.members, PlacementRow.confirm: confirm}
    if old is None:
        columns = {**columns, PlacementRow.name: name, PlacementRow.spec: blobs.put_value(txn, spec.to_json())}
        columns |= {PlacementRow.created_at: txn.now, PlacementRow.generation: 1, PlacementRow.revision: 1}
        columns[PlacementRow.labels] = spec.labels
        placement = txn.add(PlacementRow, columns)
        txn.refresh_readable()
        txn.enqueue("placement", [placement.id], replan=True)
    elif proposal.changes_anything:
        if proposal.makes_revision and digest in old.rejected and not allow_rolled_back:
            raise RolledBackError(
                f"This content failed before and was rolled back; see fleethub history {name}. Change it, or insist "
                "with --allow-rolled-back (allowRolledBack=true)."
            )
        if proposal.makes_revision:
            mark_kept_objects(txn, old, proposal.contents, submission.unmanaged)
            notes += dropped_chart_notes(txn, old, spec)
        impact = predict(txn, old, spec, proposal.contents, principal.scope.members)
        record_consent(txn, principal, old, impact.removal, [shown])
        columns = {**columns, PlacementRow.confirm: confirm or _inherited_confirm(old, impact, notes)}
        columns |= {PlacementRow.revision: old.revision + proposal.makes_revision, PlacementRow.deleted_at: None}
        columns |= {
            PlacementRow.rejected: [each for each in old.rejected if each != digest],
            PlacementRow.abandon: False,
        }
        drop_outdated_approvals(txn, old, spec.strategy)
        placement = next_generation(txn, old, spec, columns)
    else:
        placement = old

    result: Result = "Created" if old is None else "Changed" if proposal.changes_anything else "Unchanged"
    if proposal.makes_revision:
        _store_revision(txn, principal, placement, submission, proposal)
    if old:
        learn_decrypted(txn, placement, submission.bundle.manifests, spec)
    if proposal.changes_anything:
        if old and load_spec(txn, old.spec).depends_on:
            # One that it no longer depends on may have been waiting for it to leave a member.
            wake_dependencies(txn, placement)
        if old or spec.depends_on:
            _record_dependencies(txn, placement, spec.dependency_names)
        record_policy(txn, old, placement, spec, principal.name)
        revised = f"Revision {placement.revision} has {count(len(list(submission.numbered_objects())), 'object')}."
        what = revised if proposal.makes_revision else "The spec changed."
        what += f" {submission.credit}" if submission.credit else ""
        txn.log(f"Placement{result}", what, actor=principal.name, placement=name)
    return Submitted(placement, result, impact, notes)


def may_remove(txn: Txn, old: PlacementRow, submission: Submission, impact: Impact) -> bool:
    """Whether a change takes an object off a member, or its trial cannot tell."""
    if impact.removal or (submission.spec.helm_sources and submission.charts and not submission.charts.sample):
        return True
    has_charts = bool(load_spec(txn, old.spec).helm_sources)
    return has_charts and any(each.untried_count for each in inventories_of(txn, old, load_assignments(txn, old)))


def strategy_notes(txn: Txn, strategy: Strategy) -> list[str]:
    """Warnings of what its stages name and the hub lacks."""
    return endpoint_notes(txn, strategy) + grant_notes(txn, strategy)


def require_match(name: str, placement: PlacementRow | None, if_match: str | None) -> None:
    if if_match is None:
        return
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    if placement is None:
        raise StaleError(f"If-Match was given, but there is no placement named {name}.")
    if not tags & {"*", str(placement.generation)}:
        raise StaleError(f"{name} has changed: it is at generation {placement.generation}. Read it and try again.")


def _inherited_confirm(old: PlacementRow, impact: Impact, notes: list[str]) -> Confirm | None:
    """The `confirm` setting for input that leaves it out.

    The slip that drops half a file can drop `confirm` with it. So only a plainly harmless change lifts it.
    """
    if old.confirm in (None, "Never"):
        return None
    settled = old.fulfilled and old.observed_generation == old.generation and old.removal is None
    lifted = settled and impact == Impact()
    outcome = "no longer applies" if lifted else "still applies; to lift it, set it to Never"
    notes.append(f"The input leaves out deleteStrategy.confirm, which was {old.confirm}. That {outcome}.")
    return None if lifted else old.confirm


def _options(spec: PlacementSpec) -> PlacementSpec:
    """The parts of a spec that decide what a member gets. They belong to the revision, so they too are rolled out."""
    strategy = Strategy(apply_strategy=spec.strategy.apply_strategy)
    return PlacementSpec(
        sources=spec.sources,
        variables=spec.variables,
        overrides=spec.overrides,
        replica_scheduling=spec.replica_scheduling,
        strategy=strategy,
    )


def _store_revision(
    txn: Txn, principal: Principal, placement: PlacementRow, submission: Submission, proposal: Proposal
) -> None:
    decrypted = with_carried_over(txn, proposal.old, submission, proposal.spec)
    objects = list(submission.numbered_objects())
    contents, masks = [each.content for _, _, each in objects], None
    if decrypted:
        masks = dict.fromkeys(contents, secret_values_with(txn, proposal.old, submission, proposal.spec).mask_manifest)
    digests = blobs.put(txn, contents, masks)
    authors, credit = principal.names, submission.credit
    if credit:
        authors |= credit.authors if credit.complete else credit.authors | {UNKNOWN_AUTHORS}
    if proposal.old:
        # Having someone else submit the same content again does not make it theirs alone.
        same = RevisionRow.placement_id == placement.id, RevisionRow.content == proposal.content_digest
        authors = authors.union(*map(authors_of, txn.rows(RevisionRow.query().where(*same))))
    columns: Values = {
        RevisionRow.author_aliases: sorted(authors),
        RevisionRow.content: proposal.content_digest,
        RevisionRow.options: blobs.put_value(txn, _options(proposal.spec).to_json()),
        RevisionRow.apply_strategy: proposal.spec.strategy.apply_strategy,
        RevisionRow.namespaced_only: principal.scope.namespaces is not None,
        RevisionRow.namespaces: submission.namespaces,
        RevisionRow.replicas: submission.replicas,
        RevisionRow.per_member: proposal.contents.has_member_sources or bool(proposal.contents.per_member),
        RevisionRow.cpu: submission.footprint[0],
        RevisionRow.memory: submission.footprint[1],
        RevisionRow.object_count: submission.most(lambda _: 1),
        RevisionRow.size: submission.most(lambda each: len(each.content)),
        RevisionRow.author: principal.name,
        RevisionRow.commit: credit and credit.newest,
        RevisionRow.commits: list(credit.commits[:MOST_LISTED_COMMITS]) if credit and credit.commits[1:] else None,
        RevisionRow.new_versions: list(credit.new_versions) if credit and credit.new_versions else None,
        RevisionRow.commit_count: len(credit.commits) if credit else 0,
        **decrypted_columns(txn, decrypted),
    }
    if tried := submission.charts:
        charts, trial = blobs.put(txn, [tried.files, encode_with_sets(tried.trial)])
        columns = {**columns, RevisionRow.charts: charts, RevisionRow.trial: trial}
    if submission.variants.paths:
        index = VariantIndex(sources=submission.variants.paths, row_count=len(objects))
        columns = {**columns, RevisionRow.variants: blobs.put_value(txn, index.to_json())}
    id = add_revision(txn, placement, {**columns, RevisionRow.namespace_limits: proposal.namespace_limits}).id
    rows: list[Values] = [
        {
            RevisionObjectRow.revision_id: id,
            RevisionObjectRow.key: key,
            RevisionObjectRow.number: number,
            RevisionObjectRow.version: each.ref.version,
            RevisionObjectRow.digest: digest,
            RevisionObjectRow.step: each.ref.step,
            RevisionObjectRow.per_member: each.per_member is not None,
            RevisionObjectRow.kept: each.kept,
            RevisionObjectRow.sample: bool(tried and not number and key in tried.sample),
        }
        for (number, key, each), digest in zip(objects, digests, strict=True)
    ]
    txn.insert(RevisionObjectRow, rows)


def _record_dependencies(txn: Txn, placement: PlacementRow, needs: Sequence[str]) -> None:
    txn.execute(delete(DependencyRow).where(DependencyRow.placement_id == placement.id))
    if needs:
        txn.lock(Lock.DEPEND)
        refuse_cycle(txn, placement.name, needs)
        txn.insert(
            DependencyRow, [{DependencyRow.placement_id: placement.id, DependencyRow.needs: n} for n in {*needs}]
        )


def refuse_cycle(txn: Txn, name: str, needs: Sequence[str]) -> None:
    graph, edges = defaultdict(list), select(PlacementRow.name, DependencyRow.needs)
    # A cycle may lead through another team's placements.
    with txn.every_row():
        for dependent, needed in txn.tuples(edges.join_from(DependencyRow, PlacementRow)):
            graph[dependent].append(needed)
    try:
        TopologicalSorter({**graph, name: needs}).prepare()
    except CycleError as error:
        cycle = " -> ".join(
            each if each in (name, *needs) or is_readable(txn, each) else "..." for each in reversed(error.args[1])
        )
        raise InputError(f"dependsOn would make a cycle: {cycle}. Remove one of these dependencies.") from None
