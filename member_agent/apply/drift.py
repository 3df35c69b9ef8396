"""Drift: where a live object differs from what a dry run of its manifest would store."""

from __future__ import annotations

from itertools import islice

from fleet_api.base import Manifest
from fleet_api.field_diff import differences, presentable
from fleet_api.models.resources import Drift, FieldDiff
from member_agent.apply.managers import INSTALLER_ANNOTATIONS
from member_agent.apply.marker import REMOVAL

_MOST_FIELDS = 100
_BOOKKEEPING = ("managedFields", "resourceVersion", "generation")

MISSING = [Drift(path="/", hub_value="the object")]


def find_drift(live: Manifest, dry_run: Manifest, *, secret: bool) -> list[Drift]:
    """Lists the fields that differ. Both sides come from the server, so defaults and `0.5` against `500m` agree."""
    found = islice(differences(_content(live), _content(dry_run)), _MOST_FIELDS)
    shown = (presentable(*difference, secret=secret) for difference in found)
    return [Drift(path=field.path, hub_value=field.after, member_value=field.before) for field in shown]


def takeover_changes(live: Manifest, result: Manifest, *, secret: bool) -> list[FieldDiff]:
    """Lists what a takeover changes, apart from our marker and the installer's annotations, which always change."""

    def unmarked(manifest: Manifest) -> Manifest:
        metadata = dict(manifest["metadata"])
        for field, ours in REMOVAL["metadata"].items():
            texts = metadata.get(field) or {}
            metadata[field] = {key: texts[key] for key in texts.keys() - {*ours, *INSTALLER_ANNOTATIONS}}
        return {**manifest, "metadata": metadata}

    found = find_drift(unmarked(live), unmarked(result), secret=secret)
    return [FieldDiff(path=each.path, before=each.member_value, after=each.hub_value) for each in found]


def describe(drift: list[Drift]) -> str:
    def value(found: object) -> str:
        return "absent" if found is None else repr(found)[:80]

    fields = [f"{d.path} is {value(d.member_value)} on the member and {value(d.hub_value)} on the hub" for d in drift]
    return "; ".join(fields[:3]) + (f"; and {len(fields) - 3} more" if len(fields) > 3 else "")


def _content(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in _BOOKKEEPING}
    return {**manifest, "metadata": metadata, "status": None}
