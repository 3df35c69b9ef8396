"""Repositories as the API shows them."""

from __future__ import annotations

from collections import Counter

from sqlalchemy import func, select

from fleet_api.base import Page
from fleet_api.models.members import Scope
from fleet_api.models.repositories import Repository, RepositoryState, RepositorySummary, TreeEntry
from fleet_api.wording import count
from hub.features.access.approvals import has_restricted_approval
from hub.features.access.commits import is_wholly_readable
from hub.store.paging import Window, page_by
from hub.store.placements import find_placement
from hub.store.repositories import entries_of, find_repository, load_credentials
from hub.store.rows import view_of
from hub.store.schema import PlacementRow, RepositoryRow, TreeEntryRow
from hub.store.transaction import Txn


def list_repositories(txn: Txn, window: Window) -> Page[RepositorySummary]:
    rows, cursor = page_by(txn, RepositoryRow.query(), RepositoryRow.name, window)
    return Page[RepositorySummary](items=[repository_summary(txn, row) for row in rows], next=cursor)


def repository_summary(txn: Txn, row: RepositoryRow) -> RepositorySummary:
    counts = select(func.count(), func.count(TreeEntryRow.error)).where(TreeEntryRow.repository_id == row.id)
    total, refused = txn.tuples(counts)[0]
    state, message = _state(row, total, refused)
    return view_of(
        RepositorySummary,
        row,
        **({} if is_wholly_readable(txn, row) else _shared(row)),
        credentials=sorted(load_credentials(txn, row).to_json()),
        state=state,
        message=message,
        placement_count=total,
        refused_count=refused,
    )


def _shared(row: RepositoryRow) -> dict[str, object]:
    """The fields that replace a shared repository's own for a private caller, and tell nothing of other placements."""
    return {"scope": Scope(), "commit": row.commit and row.commit.only_id()}


def repository_states(txn: Txn) -> list[tuple[RepositoryRow, RepositoryState]]:
    counts = select(TreeEntryRow.repository_id, func.count(TreeEntryRow.error)).group_by(TreeEntryRow.repository_id)
    refused = Counter(dict(txn.tuples(counts)))
    return [(row, _state(row, 0, refused[row.id])[0]) for row in txn.rows(RepositoryRow.query())]


def _state(row: RepositoryRow, total: int, refused: int) -> tuple[RepositoryState, str]:
    if row.paused:
        return "Paused", "Commits are not followed, and its placements can be applied directly."
    if row.error:
        return "Failed", row.error
    if not (row.commit and row.complete):
        return "Pending", "Reading a commit." if row.run else "Waiting for a worker to fetch it."
    if refused:
        return "Refused", f"Commit {row.commit.short}: {refused:,} of {count(total, 'placement')} refused."
    return "Synced", f"Commit {row.commit.short}: {count(total, 'placement')}."


def get_repository(txn: Txn, name: str) -> Repository:
    """Returns a repository with its placements. Those that need attention come first."""
    row = find_repository(txn, name)
    whole = is_wholly_readable(txn, row)
    entries = [
        view_of(
            TreeEntry,
            each,
            state="Refused" if each.error else "Synced",
            message=each.error or "",
            commit=each.commit if whole else each.commit.only_id(),
        )
        for each in entries_of(txn, row)
    ]
    named = {each.name for each in entries}
    managed = select(PlacementRow.name, PlacementRow.deleted_at, PlacementRow.removal)
    for placement, deleted_at, removal in txn.tuples(managed.where(PlacementRow.repository == name)):
        if placement not in named:
            message = "It is not in the tree, and stays while a refused file may be its own."
            if deleted_at is not None:
                held = f" Its removal waits for `fleethub confirm {placement}`." if removal and removal.waits else ""
                message = f"It has left the tree.{held}"
            elif has_restricted_approval(txn, find_placement(txn, placement)):
                message = "It is not in the tree, and stays until an admin deletes it, for its restricted approval."
            entries.append(TreeEntry(name=placement, state="Leaving", message=message))
    entries.sort(key=lambda each: (each.state == "Synced", each.name or ""))
    return Repository(**dict(repository_summary(txn, row)), placements=entries)
