"""Writing one object: server-side apply, and the ways round each case where that alone is wrong or impossible."""

from __future__ import annotations

from dataclasses import dataclass

from fleet_api.base import Manifest
from member_agent.apply import field_sets, managers, sizes
from member_agent.apply.failures import conflicts
from member_agent.cluster.api import KubeError
from member_agent.cluster.handle import ONLY_IF_ABSENT, Handle, pinned, with_metadata

_STRATEGY_FIELDS = {
    "apps/Deployment": "strategy",
    "apps/DaemonSet": "updateStrategy",
    "apps/StatefulSet": "updateStrategy",
}


@dataclass(frozen=True)
class Writer:
    """Methods return the object as the server then has it, and raise KubeError."""

    handle: Handle
    force: bool
    """Whether to take fields from controllers too. Those of people are always taken."""

    def create(self, body: Manifest, *, dry_run: bool = False) -> Manifest:
        """Fails with a race, and changes nothing, if the object exists."""
        try:
            return self.handle.apply(with_metadata(body, resourceVersion=ONLY_IF_ABSENT), dry_run=dry_run)
        except KubeError as error:
            if not sizes.overflows_storage(error):
                raise
        # The server drops managedFields to make room, for any write but an apply.
        return self.handle.create(body)

    def rehearse(self, body: Manifest, live: Manifest, *, force: bool = False) -> Manifest:
        """What an update would store."""
        field = self._stale_strategy(body, live)
        if field is None:
            return self._apply(body, live, force=force, dry_run=True)
        rest = {key: value for key, value in body["spec"].items() if key != field}
        result = self._apply({**body, "spec": rest}, live, force=force, dry_run=True)
        result["spec"][field] = body["spec"][field]
        return result

    def update(self, body: Manifest, live: Manifest, owners: list[managers.Entry] | None = None) -> Manifest:
        """`owners` replaces managedFields first."""
        changes: Manifest = {}
        if owners and owners != managers.entries(live["metadata"]):
            changes["metadata"] = {"managedFields": owners}
        if field := self._stale_strategy(body, live):
            changes["spec"] = {field: {**body["spec"][field], "rollingUpdate": None}}
        if changes:
            # Nothing is prepared for an apply that would then be refused.
            self.rehearse(body, live)
            live = self.handle.merge(live, changes)
        try:
            return self._apply(body, live)
        except KubeError as error:
            if not sizes.overflows_storage(error):
                raise
        return self._replace(self.rehearse(body, live), live)

    def update_untracked(self, body: Manifest, live: Manifest, previous: Manifest | None) -> Manifest:
        """Update an object whose field ownership is lost, by a three-way merge with the manifest that it holds.

        Dry runs give both manifests' field sets, list keys included, so no schema is needed.
        """
        before = self._fields_of(previous, live) if previous else {}
        result = self.rehearse(body, live)
        field_sets.remove_dropped(result, before, managers.our_fields(result["metadata"]))
        has_room = sizes.has_room_for_tracking(result)
        live = self._replace(result, live)
        return self._apply(body, live) if has_room else live

    def _fields_of(self, previous: Manifest, live: Manifest) -> field_sets.FieldSet:
        try:
            return managers.our_fields(self.rehearse(previous, live, force=True)["metadata"])
        except KubeError as error:
            # A manifest that the member now refuses must not stand in the way of the one that corrects it.
            if error.status in (400, 403, 422):
                return {}
            raise

    def _replace(self, result: Manifest, live: Manifest) -> Manifest:
        result["metadata"].pop("managedFields", None)
        return self.handle.replace(pinned(result, live))

    def _apply(self, body: Manifest, live: Manifest, *, force: bool = False, dry_run: bool = False) -> Manifest:
        body = pinned(body, live)
        force = force or self.force or not managers.has_controllers(live["metadata"])
        try:
            return self.handle.apply(body, force=force, dry_run=dry_run)
        except KubeError as error:
            rivals = conflicts(error)
            if not rivals or not all(managers.is_overridable(manager) for manager in rivals):
                raise
        return self.handle.apply(body, force=True, dry_run=dry_run)

    def _stale_strategy(self, body: Manifest, live: Manifest) -> str | None:
        """The field whose defaulted `rollingUpdate` the new type forbids. Nobody owns it, so an apply keeps it."""
        field = _STRATEGY_FIELDS.get(self.handle.identity.group_kind)
        match field and isinstance(body.get("spec"), dict) and body["spec"].get(field):
            case {"type": "Recreate" | "OnDelete", **rest} if "rollingUpdate" not in rest:
                return field if "rollingUpdate" in live["spec"].get(field, {}) else None
        return None
