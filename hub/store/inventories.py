"""Which objects the rollout has assigned to each binding. A chart that is still being rendered changes nothing."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from sqlalchemy import bindparam, exists, func, or_

from fleet_api.member_variables import NAME_LABEL, with_name
from hub.decisions.revisions.charts import MemberKeys, capabilities_of
from hub.decisions.revisions.contents import Contents
from hub.decisions.rollout.removals import NO_KEYS, Keys, MemberObjects
from hub.decisions.status.bindings import MOVES
from hub.store.charts import load_keys
from hub.store.revisions import contents_of, find_revision
from hub.store.rows import Projection, outer
from hub.store.schema import BindingRow, MemberRow, PlacementRow, RenderRow
from hub.store.schema.members import SELECTABLE_LABELS
from hub.store.transaction import Txn


class Assignment(Projection):
    """A binding's revision and labels, with all else that decides which objects it has."""

    id = BindingRow.id
    member_id = BindingRow.member_id
    deselected_by = BindingRow.deselected_by
    revision = BindingRow.revision
    built_revision = BindingRow.built_revision
    resource_count = BindingRow.resource_count
    withdrawn = BindingRow.withdrawn
    assigned_labels = BindingRow.labels
    replicas = BindingRow.replicas
    retained = BindingRow.retained
    yielded = BindingRow.yielded
    member = MemberRow.name
    member_labels = SELECTABLE_LABELS
    draining = MemberRow.draining
    removing = MemberRow.removing
    kubernetes_version = MemberRow.kubernetes_version
    apis = MemberRow.apis
    chart_keys = BindingRow.chart_keys
    render_wanted = BindingRow.render_wanted
    rendered_at = outer(RenderRow.wanted_at)
    rendered_keys = outer(RenderRow.object_keys)
    render_error = outer(RenderRow.error)
    capabilities = outer(RenderRow.capabilities)
    outdated = outer(RenderRow.outdated)
    read_digest = outer(RenderRow.read_digest)
    read_now = outer(RenderRow.read_now)


ITS_RENDER = (RenderRow.binding_id == BindingRow.id) & (RenderRow.revision == BindingRow.revision)
_ASSIGNMENTS = Assignment.query().join_from(BindingRow, MemberRow).outerjoin_from(BindingRow, RenderRow, ITS_RENDER)
_OF_PLACEMENT = _ASSIGNMENTS.where(BindingRow.placement_id == bindparam("id"))

AWAITS_RENDER = BindingRow.render_wanted.is_not(None) & ~exists().where(
    ITS_RENDER, RenderRow.wanted_at == BindingRow.render_wanted
)
_CAPABILITIES = func.coalesce(MemberRow.kubernetes_version, "") + " " + func.coalesce(MemberRow.apis, "")
MAY_RENDER_AGAIN = (
    exists()
    .where(ITS_RENDER, MemberRow.id == BindingRow.member_id)
    .where(
        or_(
            RenderRow.read_digest.is_not(None),
            RenderRow.error.is_not(None),
            RenderRow.outdated,
            RenderRow.capabilities != _CAPABILITIES,
        )
    )
)
"""With no new revision and no new labels. Values on a member can change at any time."""


def load_assignments(txn: Txn, placement: PlacementRow) -> Sequence[Assignment]:
    return txn.rows(_OF_PLACEMENT, id=placement.id)


def render_is_ready(row: Assignment) -> bool:
    return row.render_wanted is not None and row.rendered_at == row.render_wanted


def has_new_capabilities(row: Assignment) -> bool:
    """Whether its member's Kubernetes version or APIs have changed since its charts were last tried with them."""
    settled = row.capabilities is not None and not (row.render_wanted or row.withdrawn)
    return settled and row.capabilities != capabilities_of(row.kubernetes_version, row.apis)


def render_is_in_doubt(row: Assignment, contents: Contents) -> bool:
    """Whether the revision that it has been rendered for may give other objects now, even with the same values."""
    if (
        row.render_error
        or row.outdated
        or has_new_capabilities(row)
        or (row.render_wanted and not render_is_ready(row))
    ):
        return True
    labels = effective_labels(row.assigned_labels, row.member_labels)
    return labels != row.member_labels and contents.label_inputs(labels) != contents.label_inputs(row.member_labels)


def may_render_again(row: Assignment, contents: Contents) -> bool:
    """Whether it may get other objects with no new revision."""
    return bool(contents.charts) and (row.read_digest is not None or render_is_in_doubt(row, contents))


def upcoming_keys(row: Assignment) -> str | None:
    """The digest of the object keys in a render that is ready, but that the placement task has yet to accept."""
    return row.rendered_keys if render_is_ready(row) and row.render_error is None else None


def effective_labels(assigned: Mapping[str, str] | None, current: Mapping[str, str]) -> Mapping[str, str]:
    """The labels that a binding's overrides and charts read. It stores none if its revision reads none."""
    return current if assigned is None else with_name(assigned, current[NAME_LABEL])


@dataclass(frozen=True, slots=True)
class Inventory:
    row: Assignment
    in_revision: Keys
    newest_render: MemberKeys | None = None
    replaced_render: MemberKeys | None = None
    """The one that it has, if the newest is ready but has not been accepted."""

    @property
    def untried_count(self) -> int:
        """How many objects of its newest render the trial of that revision lacked."""
        return len(self.newest_render.unforeseen) if self.newest_render else 0

    def _about_to_take_over(self) -> Collection[str]:
        """The objects of the Helm releases that it takes over. Dropping one of them is a removal like any other."""
        is_first = upcoming_keys(self.row) and self.row.built_revision != self.row.revision
        takeover = self.newest_render.takeover if is_first and self.newest_render else None
        return takeover.helm_objects if takeover else ()

    def towards(self, contents: Contents | None, labels: Mapping[str, str] | None = None) -> MemberObjects:
        """What the member has, and what it would have with `contents`. None stands for a withdrawal."""
        labels = effective_labels(labels, self.row.member_labels)
        placed = self.in_revision.union(self.row.retained) if self.row.retained else self.in_revision
        if contents and contents.charts:
            known = self.newest_render or MemberKeys(placed=self.in_revision, wanted=self.in_revision)
            wanted = contents.forecast(labels, known)
        elif contents:
            # A member that the revision can give nothing keeps what it has.
            wanted = keys.wanted if (keys := contents.keys_for(labels)) else placed
        else:
            wanted = NO_KEYS
        if from_helm := self._about_to_take_over():
            placed = placed.union(from_helm)
        # Objects that never became work must not make the loss of those that are running look small.
        placed_count = min(len(placed), self.row.resource_count + len(from_helm))
        evacuated = contents is None and _is_evacuated(self.row)
        objects = MemberObjects(self.row.member, placed, wanted, placed_count, evacuated)
        return self._with_doubts(objects, contents, labels) if contents and contents.charts else objects

    def _with_doubts(self, objects: MemberObjects, contents: Contents, labels: Mapping[str, str]) -> MemberObjects:
        if not (self.newest_render and contents.is_rendered_as(labels, self.newest_render)):
            return replace(objects, is_forecast=True, has_untried=bool(self.untried_count))
        if self.replaced_render and objects.dropped:
            expected = contents.forecast(labels, self.replaced_render)
            return replace(objects, defies_forecast=not objects.dropped.isdisjoint(expected))
        return objects


def _is_evacuated(row: Assignment) -> bool:
    """Whether a command or a failover takes this copy, even if its removal was held before."""
    return row.removing or row.deselected_by in MOVES or (row.draining and row.deselected_by is not None)


def inventories_of(txn: Txn, placement: PlacementRow, rows: Sequence[Assignment]) -> list[Inventory]:
    contents = cache(lambda number: contents_of(txn, find_revision(txn, placement, number)))

    def in_revision(row: Assignment) -> Keys:
        if row.revision is None or row.withdrawn:
            return NO_KEYS
        if row.chart_keys:
            return load_keys(txn, row.chart_keys).placed
        keys = contents(row.revision).keys_for(effective_labels(row.assigned_labels, row.member_labels))
        return keys.placed if keys else NO_KEYS

    def newest_render(row: Assignment) -> MemberKeys | None:
        return load_keys(txn, digest) if (digest := upcoming_keys(row) or row.chart_keys) else None

    def replaced_render(row: Assignment) -> MemberKeys | None:
        return load_keys(txn, row.chart_keys) if row.chart_keys and upcoming_keys(row) else None

    return [Inventory(row, in_revision(row), newest_render(row), replaced_render(row)) for row in rows]


def outlook(
    inventories: Sequence[Inventory], contents: Contents | None, selected: Container[str], *, found_none: bool
) -> list[MemberObjects]:
    """Where the rollout of these contents leads. A policy that finds no member takes no copy away, but a drain does."""

    def stays(row: Assignment) -> bool:
        return (row.member in selected or (found_none and row.deselected_by in (None, "Policy"))) and not row.removing

    return [each.towards(contents if stays(each.row) else None) for each in inventories]


def present_outlook(placement: PlacementRow, inventories: Sequence[Inventory], latest: Contents) -> list[MemberObjects]:
    selected = {each.row.member for each in inventories if not each.row.deselected_by}
    contents = latest if placement.deleted_at is None else None
    return outlook(inventories, contents, selected, found_none=not (selected or placement.fulfilled))
