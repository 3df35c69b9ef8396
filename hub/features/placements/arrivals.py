"""When a previewed change would reach its members."""

from __future__ import annotations

from collections.abc import Mapping

from fleet_api.models.gates import Arrival
from fleet_api.models.operations import Diff
from hub.decisions.rollout.arrivals import forecast
from hub.features.placements.submit import Proposal
from hub.store.freezes import freezes_for
from hub.store.inventories import load_assignments
from hub.store.transaction import Txn


def arrivals(txn: Txn, proposal: Proposal, diff: Diff, selected: Mapping[str, Mapping[str, str]]) -> list[Arrival]:
    """When the proposal would reach its members. `selected` has the labels of each member that it would select."""
    if not diff.changed:
        return []
    bound = {row.member: row.member_labels for row in load_assignments(txn, proposal.old)} if proposal.old else {}
    touched = {*diff.members_gained, *diff.members_lost, *(name for group in diff.groups for name in group.members)}
    # Without a new revision, a member may be past its stage already, and the forecast must not be too late.
    staged = selected if proposal.makes_revision else {}
    direct = {name: labels for name, labels in {**bound, **selected}.items() if name in touched and name not in staged}
    return forecast(proposal.spec.strategy, freezes_for(txn, None)[0], staged, direct, txn.now)
