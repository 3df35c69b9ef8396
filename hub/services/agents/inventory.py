"""Recording what a binding wants, before its agent hears of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sqlalchemy import bindparam, select

from hub.services.agents.work import UNREPORTED
from hub.services.placements.contents import Entry
from hub.store.keys import identity_of, key_of
from hub.store.schema import resources, revision_objects, revisions
from hub.store.transaction import Record, Txn

_COLUMNS = resources.c["id", "key", "version", "desired", "last_applied", "unconfirmed", "claims", "reason", "pending"]
_STORED = select(*_COLUMNS).where(resources.c.binding_id == bindparam("binding_id")).order_by(resources.c.id)


def record_desired(
    txn: Txn, member: Record, binding: Record, desired: Mapping[str, Entry], work: Mapping[str, Any]
) -> set[str]:
    """Make the binding's placed resources match `desired`, with a tombstone for each that is no longer wanted.

    Returns the keys whose claim may have changed.
    """
    claims = work["strategy"].get("type") != "ReportDiff"
    old = binding.work or work
    new_rules = (old["strategy"], old["namespacedOnly"]) != (work["strategy"], work["namespacedOnly"])
    missing = dict(desired)
    retained = {key_of(identity_of(key).scoped(member.cluster_kinds)) for key in binding.retained or ()}
    changes: dict[int, dict[str, Any]] = {}
    keys, dropped = set(), {}
    for row in txn.all(_STORED, binding_id=binding.id) if binding.work else ():
        version, digest = missing.pop(row.key, None) or (row.version, row.desired if row.key in retained else None)
        if digest != row.desired or new_rules:
            unconfirmed = row.desired if row.desired not in (None, digest, row.last_applied) else row.unconfirmed
            wanted = {"version": version, "desired": digest, "unconfirmed": unconfirmed, "claims": claims}
            changes[row.id] = {**UNREPORTED, **wanted}
            keys.add(row.key)
            if row.desired and not digest:
                dropped[row.id] = row.key
        elif not row.pending and (row.reason or digest is None):
            # It counts as failing until the agent says otherwise, but it gets another chance.
            changes[row.id] = {"pending": True}
    if dropped:
        kept = _kept(txn, binding.placement_id, member)
        for id, key in dropped.items():
            changes[id]["keep"] = key in kept
    txn.update_guarded(resources, changes)
    rows = []
    owner = {"binding_id": binding.id, "member_id": member.id, "placement_id": binding.placement_id, "claims": claims}
    for key, (version, digest) in missing.items():
        _, kind, namespace, name = identity_of(key)
        named = {"key": key, "kind": kind, "namespace": namespace, "name": name}
        rows.append({**owner, **named, "version": version, "desired": digest})
    txn.insert(resources, rows)
    return keys | missing.keys()


def _kept(txn: Txn, placement_id: int, member: Record) -> set[str]:
    """The objects whose newest manifest forbids pruning. The member may never have been sent that one."""
    own = select(revision_objects.c.key).join(revisions).where(revisions.c.placement_id == placement_id)
    ever_kept = own.where(revision_objects.c.kept).correlate(None)
    history = own.add_columns(revision_objects.c.kept).where(revision_objects.c.key.in_(ever_kept))
    newest = dict(txn.all(history.order_by(revisions.c.number)))
    return {key_of(identity_of(key).scoped(member.cluster_kinds)) for key, kept in newest.items() if kept}
