"""One turn of the chart task: rendering for some of a placement's members that wait, and storing the renders."""

from __future__ import annotations

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import delete, func, select

from fleet_api.errors import FleethubError
from fleet_api.identity import Identity
from hub.decisions.revisions.charts import Takeover, capabilities_of
from hub.decisions.revisions.contents import Contents
from hub.errors import UnavailableError
from hub.features.charts.cut_over import recheck_reconcilers
from hub.features.charts.forecasts import store_forecasts
from hub.features.charts.lookups import ANSWER_SECONDS
from hub.features.charts.members import Member, load_members
from hub.features.charts.recheck import recheck_capabilities
from hub.features.charts.renderer import Basis, Render, Renderer
from hub.features.charts.reread import reread_references
from hub.features.charts.reuse import Outcome
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.store import blobs
from hub.store.charts import encode_with_sets
from hub.store.claims import Claim
from hub.store.database import Database
from hub.store.inventories import Assignment, effective_labels, load_assignments, render_is_ready
from hub.store.members import MemberLease, presence_now
from hub.store.placements import lock_placement
from hub.store.revisions import find_revision
from hub.store.rows import Values
from hub.store.schema import BindingRow, MemberRow, PlacementRow, RenderRow, RevisionRow
from hub.store.transaction import Txn

_log = logging.getLogger(__name__)
_MEMBERS_A_TURN, _MEMBERS_A_TURN_IF_SHARED = 100, 1000
# No render starts later in a turn, so that other placements' charts get in between. A turn has to outlast the wait
# for an answer, or a slow member would never be rendered.
_TURN_SECONDS = ANSWER_SECONDS + 1
_ASK_AGAIN_SECONDS = 2


class MembersFailedError(FleethubError):
    """The task failed for these members. Any others that wait have no part in it."""

    def __init__(self, errors: Mapping[str, Exception]) -> None:
        super().__init__(f"Rendering failed for {len(errors)} of the members, among them {min(errors)}.")
        self.errors = errors


@dataclass(frozen=True)
class _Turn:
    row: RevisionRow
    revision: ChartRevision
    members: Sequence[Member]
    bindings: Mapping[str, Assignment]
    waiting: int
    """How many members wait for a render, with those that are left to later turns."""


def render_charts(database: Database, claim: Claim) -> float | None:
    """Takes one turn for a placement. Returns in how many seconds the next is due, if there is more to do."""
    turn = database.read(_load, claim.id)
    try:
        done, waiting = (_render(database, turn), turn.waiting) if turn else (0, 0)
    except MembersFailedError:
        # Prunes on the other members wait for these.
        store_forecasts(database, claim.id)
        raise
    if not done:
        done, unknown = store_forecasts(database, claim.id)
        waiting += unknown
    if not done:
        # After any render the placement task runs, and queues this task again. The recheck can wait for that turn.
        done, unchecked = recheck_capabilities(database, claim.id)
        waiting += unchecked
    if 0 < done < waiting:
        return 0
    due = filter(None, (reread_references(database, claim.id), recheck_reconcilers(database, claim.id)))
    return min(due, default=None) if done >= waiting else _ASK_AGAIN_SECONDS


def _render(database: Database, turn: _Turn) -> int:
    """Renders and stores, and returns for how many members. Members' errors are raised only if none succeeded."""
    renderer, contents, done = Renderer(database, turn.revision), turn.revision.contents, 0
    known: dict[tuple[Outcome, str, str], _Keys] = {}

    @lru_cache(8)
    def with_render(outcome: Outcome) -> Contents:
        output = renderer.outcomes.blob(str(outcome.output))
        return contents.with_render(output, database.digest_of, renderer.outcomes.read(outcome))

    def keys_of(outcome: Outcome, labels: Mapping[str, str], takeover: Takeover | None) -> _Keys | None:
        """None if the member's work cannot be built, which the member task then reports."""
        alike = outcome, contents.whole_selection(labels), takeover.model_dump_json() if takeover else ""
        if alike not in known and (keys := contents.keys_of_render(with_render(outcome), labels)):
            content = encode_with_sets(keys.model_copy(update={"takeover": takeover}))
            namespaces = {Identity.parse(key).namespace for key in keys.wanted}
            known[alike] = _Keys(content, database.digest_of(content), namespaces)
        return known.get(alike)

    def finished(render: Render) -> _Finished:
        outcome = render.outcome
        keys = keys_of(outcome, render.member.labels, render.takeover) if outcome.output else None
        digests = outcome.lookups, outcome.output, outcome.sources, outcome.found
        return _Finished(render, keys, [renderer.outcomes.blob(digest) for digest in digests if digest])

    def save(batch: Sequence[Render]) -> int:
        try:
            database.write(_save, turn, [finished(each) for each in batch])
        except UnavailableError:
            raise
        except Exception as error:
            if len(batch) > 1:
                return sum(save([each]) for each in batch)
            renderer.errors[batch[0].member.name] = error
            return 0
        return len(batch)

    for batch in filter(None, renderer.render(turn.members, _TURN_SECONDS)):
        done += save(batch)
    if renderer.errors and not done:
        member, error = min(renderer.errors.items())
        if len(renderer.errors) == len(turn.members) < turn.waiting:
            # It has failed for a whole turn, so it would for those of later turns too.
            raise error
        expected = isinstance(error, FleethubError)
        _log.warning("%s: %s", member, error if expected else "Rendering failed", exc_info=None if expected else error)
        raise MembersFailedError(renderer.errors)
    return done


def _load(txn: Txn, placement_id: int) -> _Turn | None:
    placement = txn.row(PlacementRow.query().where(PlacementRow.id == placement_id))
    if placement is None:
        return None
    # Only ready members are rendered. For the others, the placement task queues this task again once they are back.
    wanted = (
        BindingRow.placement_id == placement_id,
        BindingRow.render_wanted.is_not(None),
        ~BindingRow.awaits_dependencies,
    )
    leases = (
        MemberLease.query().join_from(MemberRow, BindingRow).where(*wanted, MemberRow.kubernetes_version.is_not(None))
    )
    ready = {row.name for row in txn.rows(leases) if presence_now(txn, row).state == "Ready"}
    assignments = load_assignments(txn, placement) if ready else ()
    waiting = [row for row in assignments if row.member in ready and not render_is_ready(row)]
    if not waiting:
        return None
    # In a fixed order, members that do not answer could take every turn.
    random.shuffle(waiting)
    row = find_revision(txn, placement, waiting[0].revision)
    size = _turn_size(txn, row) if len(waiting) > _MEMBERS_A_TURN else _MEMBERS_A_TURN
    chosen = [each for each in waiting if each.revision == row.number][:size]
    revision = load_chart_revision(txn, row)
    labels = {each.member: effective_labels(each.assigned_labels, each.member_labels) for each in chosen}
    members = load_members(txn, revision, labels, row.number, row.rollback)
    return _Turn(row, revision, members, {each.member: each for each in chosen}, len(waiting))


def _turn_size(txn: Txn, revision: RevisionRow) -> int:
    """Returns how many members a turn takes. It has time for many only if most of them share a render."""
    counts = select(func.count(), func.count(RenderRow.output.distinct())).where(RenderRow.revision_id == revision.id)
    renders, outputs = txn.tuples(counts)[0]
    return _MEMBERS_A_TURN_IF_SHARED if renders > 10 * outputs > 0 else _MEMBERS_A_TURN


class _Keys(NamedTuple):
    """A MemberKeys, as it is stored."""

    content: bytes
    digest: str
    namespaces: set[str]


@dataclass(frozen=True)
class _Finished:
    render: Render
    keys: _Keys | None
    blobs: Sequence[bytes]


def _save(txn: Txn, turn: _Turn, finished: Sequence[_Finished]) -> None:
    revision = turn.row
    if (placement := lock_placement(txn, revision.placement_id)) is None:
        return
    ids = [turn.bindings[each.render.member.name].id for each in finished]
    # Only the placement task accepts a render, so one that is still wanted is in no member's work.
    still = select(BindingRow.id, BindingRow.render_wanted).where(BindingRow.id.in_(ids)).order_by(BindingRow.id)
    wanted = dict(txn.tuples(still.with_for_update(key_share=True)))
    rows: dict[int, Values] = {}
    contents, namespaces = set[bytes](), set[str]()
    for each in finished:
        render, binding = each.render, turn.bindings[each.render.member.name]
        if wanted.get(binding.id) != binding.render_wanted:
            continue
        contents.update(each.blobs, [each.keys.content] if each.keys else [])
        namespaces.update(each.keys.namespaces if each.keys else ())
        before = render.member.renders.of_this_revision
        basis = render.basis
        if before and render.failure_reason:
            basis = Basis(before.labels, before.kubernetes_version, before.apis)
        rows[binding.id] = {
            RenderRow.binding_id: binding.id,
            RenderRow.revision_id: revision.id,
            RenderRow.placement_id: revision.placement_id,
            RenderRow.revision: revision.number,
            RenderRow.wanted_at: binding.render_wanted,
            RenderRow.given: render.member.content_digest,
            RenderRow.capabilities: capabilities_of(render.basis.kubernetes_version, render.basis.apis),
            RenderRow.releases: render.releases,
            RenderRow.took_over: render.took_over,
            RenderRow.inputs: render.inputs_digest,
            RenderRow.lookups: render.outcome.lookups,
            RenderRow.answers: render.outcome.answers,
            RenderRow.read_digest: render.read_digest,
            RenderRow.kept_generated: render.outcome.kept_generated,
            RenderRow.output: render.outcome.output or (before and before.output),
            RenderRow.object_keys: each.keys.digest if each.keys else before and before.object_keys,
            RenderRow.sources: render.outcome.sources if render.outcome.output else before and before.sources,
            RenderRow.found: render.outcome.found if render.outcome.output else before and before.found,
            RenderRow.labels: basis.labels,
            RenderRow.kubernetes_version: basis.kubernetes_version,
            RenderRow.apis: basis.apis,
            RenderRow.failure_reason: render.failure_reason and render.failure_reason.value,
            RenderRow.search: render.search,
            RenderRow.error: render.outcome.error,
        }
        if render.message:
            txn.log("HelmReleaseTakenOver", render.message, placement=placement.name, member=render.member.name)
    blobs.put(txn, list(contents))
    txn.execute(delete(RenderRow).where(RenderRow.binding_id.in_(rows), RenderRow.revision == revision.number))
    txn.insert(RenderRow, list(rows.values()))
    # Whoever changes the placement must be allowed every namespace that it reaches on any member.
    if rows and not namespaces <= set(known := find_revision(txn, placement, revision.number).namespaces):
        txn.update(RevisionRow, {revision.id: {RevisionRow.namespaces: sorted(namespaces.union(known))}})
    txn.enqueue("placement", [placement.id])
