"""The marker on every placed object: one label and a few annotations, whose size never depends on the manifest."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from fleet_api.base import Manifest
from fleet_api.protocol import Origin
from member_agent.cluster.handle import with_metadata

HUB_LABEL = "fleethub/hub"
DIGEST = "fleethub/digest"
HOOK_RUN = "fleethub/hook-run"
"""All that marks a hook's object, which outlives its placement: `hook_prefix`, and then the attempt."""
_ORIGIN = "fleethub/origin"
_POSITION = "fleethub/position"
_REPLACES = "fleethub/replaces"
_SUBJECT = "fleethub/subject"
_ANNOTATIONS = (DIGEST, _ORIGIN, _POSITION, _REPLACES, _SUBJECT)
_FENCE = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})")

REMOVAL: Manifest = {"metadata": {"labels": {HUB_LABEL: None}, "annotations": dict.fromkeys(_ANNOTATIONS)}}
"""A merge patch."""


class Fence(NamedTuple):
    """A position in the member's stream of work, in a form that compares."""

    epoch: int = 0
    cursor: int = 0


@dataclass(frozen=True, slots=True)
class Marker:
    hub_id: str
    digest: str
    origin: Origin
    fence: Fence
    replaces: tuple[str, ...] = ()
    """The UIDs that the hub may have had on record when this object took its place.

    It tells an object that we recreated, but could not report, from somebody's copy of ours, marker and all.
    """

    @classmethod
    def read(cls, metadata: Manifest) -> Marker | None:
        hub_id, annotations = (metadata.get("labels") or {}).get(HUB_LABEL), metadata.get("annotations") or {}
        fence = _FENCE.fullmatch(annotations.get(_POSITION, ""))
        if not (hub_id and fence and DIGEST in annotations and annotations.get(_SUBJECT) == _subject(metadata)):
            return None
        origin: Origin = "Created" if annotations.get(_ORIGIN) == "Created" else "Adopted"
        replaces = tuple(annotations[_REPLACES].split(",")) if annotations.get(_REPLACES) else ()
        return cls(hub_id, annotations[DIGEST], origin, Fence(int(fence[1]), int(fence[2])), replaces)

    def stamp(self, body: Manifest) -> Manifest:
        ours = {DIGEST: self.digest, _ORIGIN: self.origin, _POSITION: f"{self.fence.epoch}.{self.fence.cursor}"}
        ours[_SUBJECT] = _subject(body["metadata"])
        if self.replaces:
            ours[_REPLACES] = ",".join(self.replaces)
        labels, annotations = (body["metadata"].get(field) or {} for field in ("labels", "annotations"))
        theirs = {key: value for key, value in annotations.items() if key not in _ANNOTATIONS}
        return with_metadata(body, labels={**labels, HUB_LABEL: self.hub_id}, annotations=theirs | ours)


def hook_prefix(hub_id: str, placement: str) -> str:
    """What HOOK_RUN starts with on every hook of one placement."""
    return f"{hub_id}/{hashlib.sha256(placement.encode()).hexdigest()[:16]}/"


def _subject(metadata: Manifest) -> str:
    """Ties a marker to its object, so that a copy under another name or in another namespace is not taken for ours."""
    return hashlib.sha256(f"{metadata.get('namespace', '')}/{metadata['name']}".encode()).hexdigest()[:12]
