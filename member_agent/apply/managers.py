"""Reading `managedFields`: who owns what, what is handed over to us, and whether our fields were touched."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import orjson

from fleet_api.base import Manifest
from member_agent.apply import field_sets
from member_agent.apply.field_sets import FieldSet
from member_agent.apply.marker import DIGEST
from member_agent.cluster.handle import FIELD_MANAGER

Entry = dict[str, Any]

CLIENT_SIDE = "kubectl-client-side-apply"
_LAST_APPLIED = "f:kubectl.kubernetes.io/last-applied-configuration"
_DIGEST_PATH = ("f:metadata", "f:annotations", f"f:{DIGEST}")


def is_overridable(manager: str) -> bool:
    """A person's edit, our own update, or the stand-in for owners that were lost: nothing that would write back."""
    return manager.startswith("kubectl") or manager in (FIELD_MANAGER, "before-first-apply")


def entries(metadata: Manifest) -> list[Entry]:
    return metadata.get("managedFields") or []


def is_ours(entry: Entry) -> bool:
    return (entry.get("manager"), entry.get("operation")) == (FIELD_MANAGER, "Apply")


def our_fields(metadata: Manifest) -> FieldSet:
    return next((entry.get("fieldsV1", {}) for entry in entries(metadata) if is_ours(entry)), {})


def owners(metadata: Manifest, path: Sequence[str]) -> list[Entry]:
    return [entry for entry in entries(metadata) if field_sets.contains(entry.get("fieldsV1", {}), path)]


def is_tracked(metadata: Manifest) -> bool:
    """Whether the server still knows which fields came from the manifest that the marker names."""
    return field_sets.contains(our_fields(metadata), _DIGEST_PATH)


def has_edited_marker(metadata: Manifest) -> bool:
    """`kubectl rollout undo` brings back a Deployment's old annotations, and our old marker with them."""
    by_person = any(owner["manager"].startswith("kubectl") for owner in owners(metadata, _DIGEST_PATH))
    return by_person and not is_tracked(metadata)


def has_controllers(metadata: Manifest) -> bool:
    return any(not is_overridable(e.get("manager", "")) and e.get("subresource") != "status" for e in entries(metadata))


def inherit_client_side(metadata: Manifest, *, everything: bool) -> list[Entry]:
    """The entries once we own what `kubectl apply` did, or only its annotation. Our next apply drops what we omit."""
    old = next((entry for entry in entries(metadata) if entry.get("manager") == CLIENT_SIDE), None)
    if old is None:
        return entries(metadata)
    taken = old["fieldsV1"] if everything else {"f:metadata": {"f:annotations": {_LAST_APPLIED: {}}}}
    ours = {**old, "manager": FIELD_MANAGER, "operation": "Apply"}
    ours["fieldsV1"] = field_sets.union(our_fields(metadata), taken)
    rest = field_sets.without(old["fieldsV1"], taken)
    others = [entry for entry in entries(metadata) if entry is not old and not is_ours(entry)]
    return [ours, *others, *([{**old, "fieldsV1": rest}] if rest else [])]


def end_sharing(metadata: Manifest) -> list[Entry]:
    """The entries once no person shares a field with us. A shared field would stay when a revision drops it."""
    ours, kept = our_fields(metadata), []
    for entry in entries(metadata):
        if is_ours(entry) or not is_overridable(entry.get("manager", "")):
            kept.append(entry)
        elif rest := field_sets.without(entry.get("fieldsV1", {}), ours):
            kept.append({**entry, "fieldsV1": rest})
    return kept


def fingerprint(metadata: Manifest, *, owning: bool) -> str:
    """Changes whenever the object may have drifted, and holds nothing derived from a Secret's values.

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
