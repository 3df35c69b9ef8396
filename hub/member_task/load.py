"""Reading, from one snapshot, all that rendering needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam

from hub.rendering.contents import Contents
from hub.store import blobs, queue
from hub.store.inventories import ITS_RENDER
from hub.store.queue import Job
from hub.store.revisions import contents_of
from hub.store.rows import Projection, outer
from hub.store.schema import UNRENDERED, BindingRow, MemberRow, PlacementRow, RenderRow, RevisionRow
from hub.store.transaction import Txn


class ChangedBinding(Projection):
    id = BindingRow.id
    desired_version = BindingRow.desired_version
    withdrawn = BindingRow.withdrawn
    given_labels = BindingRow.labels
    replicas = BindingRow.replicas
    retry = BindingRow.retry
    work = BindingRow.work
    installed = BindingRow.installed
    member = MemberRow.name
    member_labels = MemberRow.labels
    placement = PlacementRow.name
    revision_id = outer(RevisionRow.id)
    output = outer(RenderRow.output)
    took_over = outer(RenderRow.took_over)
    render_error = outer(RenderRow.error)
    render_reason = outer(RenderRow.failure_reason)


_ITS_REVISION = (RevisionRow.placement_id == BindingRow.placement_id) & (RevisionRow.number == BindingRow.revision)
_CHANGED = (
    ChangedBinding.query()
    .join_from(BindingRow, MemberRow)
    .join_from(BindingRow, PlacementRow)
    .outerjoin_from(BindingRow, RevisionRow, _ITS_REVISION)
    .outerjoin_from(BindingRow, RenderRow, ITS_RENDER)
    .where(BindingRow.member_id.in_(bindparam("ids", expanding=True)), UNRENDERED, BindingRow.render_wanted.is_(None))
)
_REVISIONS = RevisionRow.query().where(RevisionRow.id.in_(bindparam("ids", expanding=True)))


@dataclass(frozen=True)
class MemberBatch:
    jobs: Sequence[Job]
    bindings: Sequence[ChangedBinding]
    revisions: dict[int | None, tuple[RevisionRow, Contents]]
    """By id."""
    outputs: dict[str, bytes]
    """What the charts gave, by digest."""


def load(txn: Txn, member_ids: Sequence[int]) -> MemberBatch:
    jobs = queue.waiting(txn.connection, "member", member_ids)
    bindings = txn.rows(_CHANGED, ids=[job.key.id for job in jobs]) if jobs else []
    wanted = list({each.revision_id for each in bindings if not each.withdrawn})
    revisions = txn.rows(_REVISIONS, ids=wanted) if wanted else []
    outputs = blobs.read(txn, (each.output for each in bindings if each.output and not each.withdrawn))
    return MemberBatch(jobs, bindings, {row.id: (row, contents_of(txn, row)) for row in revisions}, outputs)
