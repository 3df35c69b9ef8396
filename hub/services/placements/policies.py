"""The history of a placement's policy, which is no part of its revisions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlalchemy import delete, func, select, update

from fleet_api.base import Page
from fleet_api.models.placements import PolicyVersion
from fleet_api.spec.placement import PlacementSpec
from hub.services.paging import Window, page_by
from hub.services.placements.lookup import find_placement, load_spec
from hub.store import blobs
from hub.store.schema import policies, revisions
from hub.store.transaction import Record, Txn


def policy_history(txn: Txn, placement: Record) -> Sequence[Record]:
    """Newest first."""
    return txn.all(select(policies).where(policies.c.placement_id == placement.id).order_by(policies.c.number.desc()))


def last_policy_of(history: Sequence[Record], revision: int) -> Record:
    """The one that held when the revision was replaced."""
    return next((row for row in history if row.revision <= revision), history[-1])


def record_policy(txn: Txn, old: Record | None, placement: Record, spec: PlacementSpec, author: str) -> None:
    """If the change from `old` to `placement` is one to the choice of members."""
    if old and (load_spec(txn, old.spec).policy, old.member_scope) == (spec.policy, placement.member_scope):
        return
    history = policy_history(txn, placement) if old else []
    row = {"placement_id": placement.id, "number": history[0].number + 1 if history else 1, "author": author}
    row |= {"generation": placement.generation, "revision": placement.revision, "created_at": txn.now}
    # A spec with overrides is not reused, or their Secret values would outlive the revisions that had them.
    digest = blobs.put_value(txn, PlacementSpec(policy=spec.policy).to_json()) if spec.overrides else placement.spec
    txn.insert(policies, [{**row, "spec": digest, "member_scope": placement.member_scope}])
    if old_rows := history[spec.revision_history_limit :]:
        kept = txn.scalars(select(revisions.c.number).where(revisions.c.placement_id == placement.id))
        needed = {last_policy_of(history, number).id for number in kept}
        txn.execute(delete(policies).where(policies.c.id.in_({row.id for row in old_rows} - needed)))


def record_selected(txn: Txn, placement: Record, members: Iterable[str]) -> None:
    own = policies.c.placement_id == placement.id
    newest = select(func.max(policies.c.id)).where(own).scalar_subquery()
    txn.execute(
        update(policies).where(policies.c.id == newest, policies.c.selected.is_(None)).values(selected=sorted(members))
    )


def policy_view(txn: Txn, row: Record) -> PolicyVersion:
    return PolicyVersion.model_validate({**row._mapping, "policy": load_spec(txn, row.spec).policy})


def list_policies(txn: Txn, name: str, window: Window) -> Page[PolicyVersion]:
    query = select(policies).where(policies.c.placement_id == find_placement(txn, name).id)
    rows, cursor = page_by(txn, query, policies.c.id, window, descending=True)
    return Page[PolicyVersion](items=[policy_view(txn, row) for row in rows], next=cursor)
