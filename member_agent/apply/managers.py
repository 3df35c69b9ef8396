"""Reading `managedFields`: who owns what, what is handed over to us, and whether our fields were touched."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from fleet_api.base import Manifest
from member_agent.apply import field_sets
from member_agent.apply.field_sets import FieldSet
from member_agent.apply.marker import DIGEST
from member_agent.cluster.handle import FIELD_MANAGER

ManagedFieldsEntry = dict[str, Any]

_CLIENT_SIDE = "kubectl-client-side-apply"
INSTALLER_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
)
_ANNOTATIONS = ("f:metadata", "f:annotations")
_DIGEST_PATH = (*_ANNOTATIONS, f"f:{DIGEST}")


def is_overridable(manager: str) -> bool:
    """A person's edit, our own update, or the stand-in for owners that were lost: nothing that would write back."""
    return manager.startswith("kubectl") or manager in (FIELD_MANAGER, "before-first-apply")


def entries(metadata: Manifest) -> list[ManagedFieldsEntry]:
    return metadata.get("managedFields") or []


def is_ours(entry: ManagedFieldsEntry) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply")


def our_fields(metadata: Manifest) -> FieldSet:
    return next((entry.get("fieldsV1", {}) for entry in entries(metadata) if is_ours(entry)), {})


def owners(metadata: Manifest, path: Sequence[str]) -> list[ManagedFieldsEntry]:
    return [entry for entry in entries(metadata) if field_sets.contains(entry.get("fieldsV1", {}), path)]


def overruled(before: Manifest, after: Manifest) -> frozenset[str]:
    """The other managers that lost fields in a write of ours. One that had only removed a field is not on record."""
    had, kept = _fields_by_manager(before), _fields_by_manager(after)
    lost = (name for name, fields in had.items() if field_sets.union(kept[name], fields) != kept[name])
    return frozenset(lost) - {FIELD_MANAGER, "before-first-apply", ""}


def _fields_by_manager(metadata: Manifest) -> defaultdict[str, FieldSet]:
    """Returns each manager's fields, except the status, which a controller may have written at the same moment."""
    found: defaultdict[str, FieldSet] = defaultdict(dict)
    for entry in entries(metadata):
        fields = {key: children for key, children in entry.get("fieldsV1", {}).items() if key != "f:status"}
        found[entry.get("manager", "")] = field_sets.union(found[entry.get("manager", "")], fields)
    return found


def is_tracked(metadata: Manifest) -> bool:
    """Whether the server still knows which fields came from the manifest that the marker names."""
    return field_sets.contains(our_fields(metadata), _DIGEST_PATH)


def has_edited_marker(metadata: Manifest) -> bool:
    """Whether kubectl wrote our marker, as `kubectl rollout undo` does with a Deployment's old annotations."""
    by_person = any(owner["manager"].startswith("kubectl") for owner in owners(metadata, _DIGEST_PATH))
    return by_person and not is_tracked(metadata)


def has_controllers(metadata: Manifest) -> bool:
    return any(not is_overridable(e.get("manager", "")) and e.get("subresource") != "status" for e in entries(metadata))


def is_helm(manager: str) -> bool:
    """Helm 3 updates and Helm 4 applies under this name. Before 3.7 it was the program's file name."""
    return manager in ("helm", "helm3", "helm.exe")


def has_helm(metadata: Manifest) -> bool:
    return any(is_helm(entry.get("manager", "")) for entry in entries(metadata))


def is_installer(entry: ManagedFieldsEntry) -> bool:
    """Whether Helm or `kubectl apply` wrote these fields, from a manifest that ours replaces."""
    manager = entry.get("manager", "")
    server_side = (manager, entry.get("operation")) == ("kubectl", "Apply")
    return (manager == _CLIENT_SIDE or server_side or is_helm(manager)) and not entry.get("subresource")


def at_takeover(metadata: Manifest, *, everything: bool) -> list[ManagedFieldsEntry]:
    """The entries once we own what the installers did, or only their annotations. Our next apply drops what we omit."""
    return _inherit(metadata, [entry for entry in entries(metadata) if is_installer(entry)], everything)


def at_update(metadata: Manifest, *, adopted: bool, everything: bool) -> list[ManagedFieldsEntry]:
    """The entries once no person shares a field with us. A shared field would stay when a revision drops it.

    Earlier agents adopted objects and left Helm its fields. Those are inherited here, with the next change.
    """
    helm = [entry for entry in entries(metadata) if adopted and is_installer(entry) and is_helm(entry["manager"])]
    inherited = _inherit(metadata, helm, everything)
    ours, kept = our_fields({"managedFields": inherited}), []
    for entry in inherited:
        manager = entry.get("manager", "")
        if is_ours(entry) or not (is_overridable(manager) or (adopted and is_helm(manager))):
            kept.append(entry)
        elif rest := field_sets.without(entry.get("fieldsV1", {}), ours):
            kept.append({**entry, "fieldsV1": rest})
    return kept


def _inherit(metadata: Manifest, installers: list[ManagedFieldsEntry], everything: bool) -> list[ManagedFieldsEntry]:
    fields, rests = our_fields(metadata), []
    for entry in installers:
        theirs = entry.get("fieldsV1", {})
        notes = [
            f"f:{key}" for key in INSTALLER_ANNOTATIONS if field_sets.contains(theirs, (*_ANNOTATIONS, f"f:{key}"))
        ]
        if everything:
            fields = field_sets.union(fields, _as_stored(theirs))
        elif notes:
            taken: FieldSet = {"f:metadata": {"f:annotations": {key: {} for key in notes}}}
            fields = field_sets.union(fields, taken)
            rests += [{**entry, "fieldsV1": rest}] if (rest := field_sets.without(theirs, taken)) else []
        else:
            rests.append(entry)
    if rests == installers:
        return entries(metadata)
    ours = {**installers[0], "manager": FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields}
    return [ours, *(entry for entry in entries(metadata) if entry not in installers and not is_ours(entry)), *rests]


def _as_stored(fields: FieldSet) -> FieldSet:
    """Who applies a Secret's `stringData` owns that field, which is never stored. Nobody owns the `data` made of it."""
    stored = {key: children for key, children in fields.items() if key != "f:stringData"}
    return field_sets.union(stored, {"f:data": fields["f:stringData"]}) if "f:stringData" in fields else fields


def fingerprint(metadata: Manifest, *, owning: bool) -> str:
    """Changes whenever the object may have drifted, and contains nothing derived from a Secret's values.

    Whoever changes or removes a field takes it out of our field set. So while we own all that the manifest sets,
    that set is enough, and status updates cost no dry run. Otherwise any change counts.
    """
    if owning:
        basis = [entry for entry in entries(metadata) if is_ours(entry)]
    elif "generation" in metadata:
        basis = [metadata.get(field, {}) for field in ("generation", "labels", "annotations")]
    else:
        basis = [metadata["resourceVersion"]]
    text = orjson.dumps([metadata["uid"], metadata.get("deletionTimestamp"), basis], option=orjson.OPT_SORT_KEYS)
    return f"{'f' if owning else 'v'}{hashlib.sha256(text).hexdigest()[:20]}"


def is_unchanged(metadata: Manifest, earlier: str | None) -> bool:
    return earlier is not None and earlier == fingerprint(metadata, owning=earlier.startswith("f"))
