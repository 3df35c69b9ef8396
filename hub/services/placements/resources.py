"""Placed resources as the API shows them."""

from __future__ import annotations

from typing import Any

from sqlalchemy import select

from fleet_api.base import Page
from fleet_api.field_diff import differences, presentable
from fleet_api.masking import mask_manifest
from fleet_api.models.resources import Condition, PlacedResource, ResourceDetail
from fleet_api.reasons import Reason, known_reason
from hub.errors import NotFoundError
from hub.services.access.caller import Caller
from hub.services.members.presence import PRESENCE, absence_reason, describe_absence, member_state, silence_cutoff
from hub.services.paging import Window, page_by
from hub.services.placements.bindings import condition
from hub.services.placements.lookup import find_placement, require_control
from hub.store import blobs, schema
from hub.store.keys import identity_of
from hub.store.schema import bindings, leases, members, resources
from hub.store.transaction import Record, Txn

_SHOWN_CHANGES = 200
_b = bindings.c
_RESOURCES = select(
    resources,
    members.c.name.label("member"),
    schema.blobs.c.size,
    _b.given_at,
    *_b["rendered_revision", "failure_reason", "render_error"],
    _b.failing_since.label("rejected_since"),
    (_b.observed_generation == _b.generation).label("reported"),
    *PRESENCE,
).select_from(
    resources.join(bindings)
    .join(members)
    .join(leases)
    .outerjoin(schema.blobs, schema.blobs.c.digest == resources.c.desired)
)


def list_resources(
    txn: Txn,
    placement_name: str,
    window: Window,
    *,
    member: str | None = None,
    kind: str | None = None,
    namespace: str | None = None,
    name: str | None = None,
    failed: bool | None = None,
) -> Page[PlacedResource]:
    placement = find_placement(txn, placement_name)
    query = _RESOURCES.where(_b.placement_id == placement.id)
    for column, wanted in ((members.c.name, member), (resources.c.namespace, namespace), (resources.c.name, name)):
        if wanted is not None:
            query = query.where(column == wanted)
    if kind is not None:
        query = query.where(resources.c.kind.ilike(kind.replace("%", "").replace("\\", "")))
    if failed is not None:
        query = query.where(resources.c.reason.is_not(None) if failed else resources.c.reason.is_(None))
    rows, cursor = page_by(txn, query, resources.c.id, window)
    items = [PlacedResource.model_validate(_fields(txn, placement, row)) for row in rows]
    return Page[PlacedResource](items=items, next=cursor)


def get_resource(txn: Txn, placement_name: str, id: int, reveal_to: Caller | None = None) -> ResourceDetail:
    """Secret values are masked, unless `reveal_to` is a caller who could replace them."""
    placement = find_placement(txn, placement_name)
    if reveal_to:
        require_control(txn, reveal_to, placement)
    row = txn.first(_RESOURCES.where(_b.placement_id == placement.id, resources.c.id == id))
    if row is None:
        raise NotFoundError(f"{placement_name} has no resource {id}. See fleethub resources {placement_name}.")
    manifests = blobs.load(txn, {row.desired, row.last_applied} - {None})
    desired, last_applied = manifests.get(row.desired), manifests.get(row.last_applied)
    changed = list(differences(last_applied, desired))[:_SHOWN_CHANGES] if desired and last_applied else []
    # A last-applied manifest can have been inherited from another placement, so it is never revealed unless ours.
    reveal_last = reveal_to and row.last_applied == row.desired
    return ResourceDetail(
        **_fields(txn, placement, row),
        desired=desired and (desired if reveal_to else mask_manifest(desired)),
        last_applied=last_applied and (last_applied if reveal_last else mask_manifest(last_applied)),
        changes=[presentable(*change, secret=identity_of(row.key).is_secret) for change in changed],
        history=row.state.get("history", []),
    )


def _fields(txn: Txn, placement: Record, row: Record) -> dict[str, Any]:
    return {
        **identity_of(row.key)._asdict(),
        "version": row.version,
        "id": row.id,
        "placement": placement.name,
        "cluster_name": row.member,
        "conditions": _conditions(txn, placement, row),
        "remedy": row.reason and known_reason(row.reason).remedy,
        "warnings": row.state.get("warnings", []),
        "drift": row.state.get("drift", []),
        "withdrawing": row.desired is None,
        "origin": row.origin,
        "uid": row.uid,
        "desired_bytes": row.size,
        "live_bytes": row.state.get("liveBytes"),
    }


def _conditions(txn: Txn, placement: Record, row: Record) -> list[Condition]:
    presence = member_state(row, silence_cutoff(txn))
    if presence != "Ready":
        reason, message = absence_reason(presence, row), describe_absence(presence, row)
        since = row.last_seen_at or row.given_at
    elif row.failure_reason == Reason.REPORT_REJECTED:
        reason, message, since = row.failure_reason, row.render_error, row.rejected_since
    elif row.pending and not row.reason:
        reason, message, since = "Pending", "The agent has yet to report on it.", row.given_at
    else:
        conditions = [Condition.model_validate(each) for each in row.state["conditions"]]
        if row.reported and not row.pending and row.rendered_revision == placement.revision:
            # An agent reports only what changed, so its report on the work vouches for the rest.
            for each in conditions:
                each.observed_generation = placement.observed_generation
        return conditions
    generation = placement.observed_generation
    return [condition(type, "Unknown", reason, message, generation, since) for type in ("Applied", "Available")]
