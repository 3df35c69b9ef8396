"""A placement's revisions, and how two of them differ."""

from __future__ import annotations

from sqlalchemy import func, select

from fleet_api.base import Page
from fleet_api.models.operations import Diff, DiffGroup
from fleet_api.models.placements import Revision
from fleet_api.spec.placement import PlacementSpec
from hub.services.paging import Window, page_by
from hub.services.placements.changes import object_changes, spec_changes
from hub.services.placements.contents import contents_of
from hub.services.placements.lookup import find_placement, find_revision, load_spec
from hub.store.schema import revisions
from hub.store.transaction import Txn


def list_revisions(txn: Txn, name: str, window: Window) -> Page[Revision]:
    query = select(revisions, revisions.c.size.label("size_bytes"))
    query = query.where(revisions.c.placement_id == find_placement(txn, name).id)
    rows, cursor = page_by(txn, query, revisions.c.id, window, descending=True)
    return Page[Revision](items=[Revision.model_validate(row._mapping) for row in rows], next=cursor)


def revision_diff(txn: Txn, name: str, number: int, against: int | None = None) -> Diff:
    """Against the revision before it by default, or against nothing for the oldest."""
    placement = find_placement(txn, name)
    new = find_revision(txn, placement, number)
    earlier = revisions.c.placement_id == placement.id, revisions.c.number < number
    against = against or txn.scalar(select(func.max(revisions.c.number)).where(*earlier))
    old = find_revision(txn, placement, against) if against else None
    changes = object_changes(txn, contents_of(txn, old).entries if old else {}, contents_of(txn, new).entries)
    return Diff(
        changed=old is None or old.content != new.content,
        spec_changes=spec_changes(load_spec(txn, old.options) if old else PlacementSpec(), load_spec(txn, new.options)),
        groups=[DiffGroup(members=[], changes=changes)] if changes else [],
    )
