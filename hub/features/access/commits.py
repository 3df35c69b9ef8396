"""What a private caller may read of a commit. In a shared repository, its author and subject may be another team's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fleet_api.models.commits import Commit
from hub.features.access.managers import principal_of
from hub.store.private_reads import covers
from hub.store.schema import EventRow, RepositoryRow, RevisionRow
from hub.store.transaction import Txn

# Their messages end in a commit, if a repository caused them.
_EVENTS_WITH_A_COMMIT = ("PlacementCreated", "PlacementChanged", "PlacementDeleting")


def is_wholly_readable(txn: Txn, repository: RepositoryRow) -> bool:
    return txn.readable is None or any(covers(each, repository.scope) for each in txn.readable)


def readable_commits(txn: Txn, revisions: Sequence[RevisionRow]) -> list[Commit | None]:
    hidden = _not_own_repositories(txn, (each.author for each in revisions if each.commit))
    return [each.commit.only_id() if each.commit and each.author in hidden else each.commit for each in revisions]


def readable_messages(txn: Txn, events: Sequence[EventRow]) -> list[str]:
    hidden = _not_own_repositories(txn, (each.actor for each in events if each.type in _EVENTS_WITH_A_COMMIT))
    return [
        each.message.partition(" by ")[0]
        if each.type in _EVENTS_WITH_A_COMMIT and each.actor in hidden and " Commit " in each.message
        else each.message
        for each in events
    ]


def _not_own_repositories(txn: Txn, actors: Iterable[str | None]) -> set[str | None]:
    """The actors whose commits a private caller may not read in full: all but the caller's own repositories.

    People are among them, because a rollback carries its target's commit without saying from which repository.
    """
    if txn.readable is None or not (names := set(actors)):
        return set()
    return names - {principal_of(row).name for row in txn.rows(RepositoryRow.query()) if is_wholly_readable(txn, row)}
