"""The workloads that pruning waits for. Until one has rolled, its old pods may need what the revision drops."""

from __future__ import annotations

from collections.abc import Collection

from member_agent.reconcile.resource_state import ResourceState

_WORKLOADS = {
    "/ReplicationController",
    "apps/DaemonSet",
    "apps/Deployment",
    "apps/ReplicaSet",
    "apps/StatefulSet",
    "argoproj.io/Rollout",
}


class RollingWorkloads:
    """The workloads of one work that were changed, and have not been available since."""

    def __init__(self) -> None:
        self._updated: set[ResourceState] = set()
        self._created: set[ResourceState] = set()

    def take_in(self, states: Collection[ResourceState], *, is_first: bool, was_pruning: bool) -> None:
        """Notes what a new version of the work changes. `is_first` is for the first one that this agent sees."""
        workloads = {each for each in states if each.resource.digest and each.identity.group_kind in _WORKLOADS}
        changed = {each for each in workloads if each.is_changed}
        if not was_pruning:
            # The workloads that the last version created have no old pods, so this version need not wait for them.
            self._created = set()
        if is_first and any(not each.resource.digest for each in states):
            # The agent before this one may have written any of them.
            changed = workloads
        created = {each for each in changed if is_first or not each.known.last_applied}
        self._created = (self._created & workloads) | created
        self._updated = (self._updated & workloads) | (changed - created)

    @property
    def workloads(self) -> set[ResourceState]:
        return self._created | self._updated

    def forget_rolled(self) -> None:
        """Drops those that are available. Call it once the objects that are due have been applied."""
        self._created = {each for each in self._created if not each.is_available}
        self._updated = {each for each in self._updated if not each.is_available}
