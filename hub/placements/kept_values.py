"""Secrets in an export without their values. A placeholder stands for the value that the hub holds."""

from __future__ import annotations

import base64
from dataclasses import replace

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.identity import Identity
from fleet_api.masking import mask_manifest
from hub.access.control import require_control
from hub.placements.submission import Submission
from hub.principal import Principal
from hub.rendering.contents import canonical
from hub.store import blobs
from hub.store.placements import placement_or_none
from hub.store.revisions import contents_of, find_revision
from hub.store.transaction import Txn

KEPT = "(kept in the hub)"
_KEPT_DATA = base64.b64encode(KEPT.encode()).decode()
# These steer fleethub itself, and are read before any placeholder is filled in.
_READ_ON_INTAKE = ("fleethub/", "helm.sh/", "argocd.argoproj.io/")


def without_values(manifest: Manifest) -> Manifest:
    if not Identity.of(manifest).is_secret:
        return manifest
    masked, metadata = mask_manifest(manifest), dict(manifest["metadata"])
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {k: v if k.startswith(_READ_ON_INTAKE) else KEPT for k, v in annotations.items()}
    result = {field: value if masked[field] == value else KEPT for field, value in manifest.items()}
    if manifest.get("data"):
        del result["data"]
        result["stringData"] = dict.fromkeys(manifest["data"], KEPT)
    return {**result, "metadata": metadata}


def with_kept_values(txn: Txn, principal: Principal, name: str, submission: Submission, *, lock: bool) -> Submission:
    """Each placeholder replaced from the same Secret in the latest revision. Raises InputError if that lacks it."""
    marked = {
        key: each
        for key, each in submission.objects.items()
        if key.startswith("/Secret/") and (KEPT.encode() in each.content or _KEPT_DATA.encode() in each.content)
    }
    if not marked:
        return submission
    digests: dict[str, str] = {}
    if placement := placement_or_none(txn, name, lock=lock):
        require_control(txn, principal, placement)
        latest = contents_of(txn, find_revision(txn, placement)).listed
        digests = {key: latest[key].digest for key in marked if key in latest}
    stored = blobs.load_manifests(txn, digests.values())
    filled = {key: _filled(orjson.loads(marked[key].content), stored.get(digests.get(key, ""), {})) for key in marked}
    return replace(
        submission,
        objects=submission.objects | {key: marked[key]._replace(content=canonical(filled[key])) for key in marked},
        per_member={key: filled.get(key, manifest) for key, manifest in submission.per_member.items()},
    )


def _filled(secret: Manifest, stored: Manifest) -> Manifest:
    places = (
        (secret, stored),
        (secret.get("data") or {}, stored.get("data") or {}),
        (secret["metadata"].get("annotations") or {}, stored.get("metadata", {}).get("annotations") or {}),
    )
    for given, kept in places:
        for key in [key for key, value in given.items() if value in (KEPT, _KEPT_DATA)]:
            if key not in kept:
                raise InputError(
                    f"{Identity.of(secret)}: {key[:253]!r} is {KEPT}, but this placement has no such value there. "
                    "Give the real one, or export again with --show-secrets or --sops-age."
                )
            given[key] = kept[key]
    return secret
