"""Making revisions, which never change, and collecting the old ones."""

from __future__ import annotations

from typing import Any

from sqlalchemy import delete, func, insert, literal, select, update

from fleet_api.models.placements import Rollback
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.strategy import Strategy
from hub.services.placements.availability import record_if_available
from hub.services.placements.contents import Contents
from hub.services.placements.draft import Draft
from hub.services.placements.lookup import load_spec
from hub.store import blobs
from hub.store.schema import approvals, bindings, placements, revision_objects, revisions
from hub.store.transaction import Record, Txn


def options_of(spec: PlacementSpec) -> PlacementSpec:
    """The parts of a spec that decide what a member gets. They belong to the revision, so they too are rolled out."""
    strategy = Strategy(apply_strategy=spec.strategy.apply_strategy)
    return PlacementSpec(overrides=spec.overrides, replica_scheduling=spec.replica_scheduling, strategy=strategy)


def content_digest(txn: Txn, contents: Contents, spec: PlacementSpec) -> str:
    # Defaults are left out, so that a field added to the spec does not make old content look new.
    options = options_of(spec).model_dump(mode="json", exclude_defaults=True)
    return blobs.digest_of(txn, [options, [entry.digest for entry in contents.entries.values()]])


def add_revision(
    txn: Txn, placement: Record, draft: Draft, contents: Contents, *, author: str, namespaced_only: bool
) -> None:
    """`placement` already holds the new revision's number."""
    blobs.put(txn, [each.content for each in draft.objects.values()])
    columns = {
        "content": content_digest(txn, contents, draft.spec),
        "options": blobs.put_value(txn, options_of(draft.spec).to_json()),
        "apply_strategy": draft.spec.strategy.apply_strategy.model_dump(mode="json", exclude_defaults=True),
        "namespaced_only": namespaced_only,
        "namespaces": draft.namespaces,
        "replicas": draft.replicas,
        "tailored": bool(draft.tailorable),
        "cpu": draft.footprint[0],
        "memory": draft.footprint[1],
        "object_count": len(draft.objects),
        "size": sum(len(each.content) for each in draft.objects.values()),
    }
    id = _insert(txn, placement, {**columns, "author": author})
    rows = [
        {"revision_id": id, "key": key, "version": version, "digest": digest}
        | {"tailored": key in draft.tailorable, "kept": draft.objects[key].kept}
        for key, (version, digest) in contents.entries.items()
    ]
    txn.insert(revision_objects, rows)


def with_options_of(txn: Txn, spec: PlacementSpec, revision: Record) -> PlacementSpec:
    options = load_spec(txn, revision.options)
    strategy = spec.strategy.model_copy(update={"apply_strategy": options.strategy.apply_strategy})
    restored = {"overrides": options.overrides, "replica_scheduling": options.replica_scheduling, "strategy": strategy}
    return spec.model_copy(update=restored)


def roll_back(
    txn: Txn,
    placement: Record,
    target: Record,
    spec: PlacementSpec,
    *,
    author: str,
    reason: str,
    automatic: bool,
    limited: bool = False,
) -> None:
    """Make a new revision with the content of `target`, and with the rest of `spec`."""
    changed = advance(txn, placement, with_options_of(txn, spec, target), revision=placement.revision + 1)
    story = Rollback(from_revision=placement.revision, to_revision=target.number, automatic=automatic, reason=reason)
    columns = {name: value for name, value in target._mapping.items() if name not in ("id", "revision_id")}
    columns |= {"author": author, "rollback": story.to_json(), "namespaced_only": limited or target.namespaced_only}
    columns["forced_rollback"] = spec.strategy.on_failure == "Rollback"
    id = _insert(txn, changed, columns)
    kept = [column for column in revision_objects.c if column.name != "revision_id"]
    source = select(literal(id), *kept).where(revision_objects.c.revision_id == target.id)
    txn.execute(insert(revision_objects).from_select([revision_objects.c.revision_id, *kept], source))
    message = f"Revision {changed.revision} goes back from {placement.revision} to {target.number}. {reason}"
    txn.log("RolledBack", message, actor=author, placement=placement.name)


def advance(txn: Txn, placement: Record, spec: PlacementSpec, **columns: Any) -> Record:
    """Give the locked placement a new generation, and have it planned."""
    columns |= {"spec": blobs.put_value(txn, spec.to_json()), "generation": placement.generation + 1}
    columns["wants_members"] = True
    txn.request("placement", [placement.id], replan=True)
    return txn.first(update(placements).where(placements.c.id == placement.id).values(columns).returning(placements))


def _insert(txn: Txn, placement: Record, columns: dict[str, Any]) -> int:
    if placement.revision > 1:
        # Not only a report can complete a revision: so can a member that returns from silence.
        record_if_available(txn, placement.id, placement.revision - 1)
        rolling = revisions.c.placement_id == placement.id, revisions.c.outcome == "Rolling"
        txn.execute(update(revisions).where(*rolling).values(outcome="Superseded"))
    fresh = {"number": placement.revision, "generation": placement.generation, "created_at": txn.now}
    row = {**columns, **fresh, "placement_id": placement.id, "outcome": "Rolling", "message": ""}
    return int(txn.scalar(insert(revisions).values(row).returning(revisions.c.id)))


def last_good(txn: Txn, placement: Record) -> int | None:
    """The newest earlier revision that was available on every selected member."""
    earlier = revisions.c.placement_id == placement.id, revisions.c.number < placement.revision
    number: int | None = txn.scalar(
        select(func.max(revisions.c.number)).where(*earlier, revisions.c.outcome == "Available")
    )
    return number


def collect_revisions(txn: Txn, placement: Record, limit: int) -> None:
    """Keep the newest `limit`, the last good one, and any that a member has. Needs the placement's lock."""
    if placement.revision <= limit:
        return
    in_use = select(bindings.c.revision, bindings.c.rendered_revision).where(bindings.c.placement_id == placement.id)
    kept = {number for pair in txn.all(in_use.distinct()) for number in pair}
    own = revisions.c.placement_id == placement.id
    kept.add(txn.scalar(select(func.max(revisions.c.number)).where(own, revisions.c.outcome == "Available")))
    for table, number in ((revisions, revisions.c.number), (approvals, approvals.c.revision)):
        old = number <= placement.revision - limit, number.not_in(kept - {None})
        txn.execute(delete(table).where(table.c.placement_id == placement.id, *old))
