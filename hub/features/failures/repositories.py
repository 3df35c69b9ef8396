"""What keeps the hub behind a repository, as failures: a fetch that fails, and each placement that is refused.

They belong to no member, so `clusterName` is empty.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from fleet_api.models.operations import Failure, FailureGroup
from fleet_api.reasons import Reason
from hub.decisions.status.members import condition
from hub.store.repositories import refusal_message
from hub.store.schema import PlacementRow, RepositoryRow, TreeEntryRow
from hub.store.transaction import Txn

_NAMED = 10
_KIND = "Repository"
# These ids are below those of all other failures, so that one cursor serves both.
_FIRST_ID = -(2**55)
_BROKEN = select(RepositoryRow.id, RepositoryRow.name, RepositoryRow.error, RepositoryRow.failing_since)
_BROKEN = _BROKEN.where(RepositoryRow.error.is_not(None), ~RepositoryRow.paused)
_REFUSED = TreeEntryRow.query().add_columns(RepositoryRow.name.label("repository"))
_REFUSED = _REFUSED.join_from(TreeEntryRow, RepositoryRow).where(TreeEntryRow.error.is_not(None))


class RepositoryFailure(NamedTuple):
    id: int
    group: str
    failure: Failure


def repository_failures(txn: Txn, placement: str | None = None) -> list[RepositoryFailure]:
    """The repositories' failures in the order of their ids. With `placement`, only those that keep it out of date."""
    broken, refused = _BROKEN, _REFUSED
    if placement is not None:
        broken = broken.where(RepositoryRow.name.in_(select(PlacementRow.repository).filter_by(name=placement)))
        refused = refused.where(TreeEntryRow.name == placement)
    found = [
        _failure(2 * id, name, placement, Reason.SYNC_FAILED, str(error), "", since)
        for id, name, error, since in txn.tuples(broken)
    ]
    for row in txn.connection.execute(refused):
        # The cause leaves out the leading file name, so that one missing key is one cause for all its files.
        cause, message = row.error.partition(": ")[2] or row.error, refusal_message(row.error, row.commit)
        found.append(
            _failure(2 * row.id + 1, row.repository, row.name, Reason.COMMIT_REFUSED, message, cause, row.failing_since)
        )
    return sorted(found, key=lambda each: each.id)


def _failure(
    number: int, repository: str, placement: str | None, reason: Reason, message: str, cause: str, since: float | None
) -> RepositoryFailure:
    failure = Failure(
        group="fleethub",
        version="v1",
        kind=_KIND,
        name=repository,
        cluster_name="",
        placement=placement or "",
        condition=condition("Synced", "False", reason, message, 0, since or 0),
    )
    group = hashlib.sha256(f"{repository} {reason} {cause}".encode()).hexdigest()[:10]
    return RepositoryFailure(_FIRST_ID + number, group, failure)


def repository_groups(failures: Sequence[RepositoryFailure]) -> list[FailureGroup]:
    alike = defaultdict(list)
    for each in failures:
        alike[each.group].append(each.failure)
    groups = []
    for id, members in alike.items():
        sample, placements = members[0], sorted({each.placement for each in members if each.placement})
        reason = Reason(sample.condition.reason)
        groups.append(
            FailureGroup(
                id=id,
                reason=reason,
                message=sample.condition.message,
                remedy=reason.remedy,
                permanent=reason.permanent,
                count=len(members),
                member_count=0,
                members=[],
                placement_count=len(placements),
                placements=placements[:_NAMED],
                kinds=[_KIND],
                since=min(each.condition.last_transition_time for each in members),
                sample=sample,
                repository=sample.name,
            )
        )
    return sorted(groups, key=lambda each: (-each.count, each.id))
