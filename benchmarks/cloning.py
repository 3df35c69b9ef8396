"""Filling the database quickly: copying the records of a placement really delivered, or a member that really joined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, Table, cast, func, insert, literal, select, update
from sqlalchemy.dialects.postgresql import JSONB

from hub.store import schema
from hub.store.members import lease_term
from hub.store.transaction import Txn

bindings, placements, queue, resources, revision_objects, revisions = (
    schema.BindingRow.metadata.tables[name]
    for name in ("bindings", "placements", "queue", "resources", "revision_objects", "revisions")
)
_OWN = {"id", "name", "created_at", "spec"}


def clone_delivery(connection: Connection, name: str, original: str) -> None:
    """Both are at revision 1 of `workloads.application`, and no worker has seen `name`."""
    source, target = (
        connection.execute(select(placements).where(placements.c.name == each)).one() for each in (original, name)
    )
    planned = {column: source._mapping[column] for column in placements.c if column.name not in _OWN}
    connection.execute(update(placements).where(placements.c.id == target.id).values(planned))
    done = update(queue).where(queue.c.kind == "placement", queue.c.id == target.id)
    connection.execute(done.values(processed=queue.c.requested))

    work = cast(cast(bindings.c.work, JSONB).concat(func.jsonb_build_object("placement", name)), JSON)
    own = {"placement_id": literal(target.id), "work": work}
    _copy(connection, bindings, own, bindings.c.placement_id == source.id)

    old, new = bindings.alias(), bindings.alias()
    same_member = old.c.placement_id == source.id, new.c.placement_id == target.id, new.c.member_id == old.c.member_id
    objects = select(revision_objects).join(revisions).where(revisions.c.placement_id == target.id)
    for each in connection.execute(objects).all():
        own = {
            "binding_id": new.c.id,
            "placement_id": literal(target.id),
            "key": literal(each.key),
            "name": literal(name),
            "desired": literal(each.digest),
            "last_applied": func.replace(resources.c.last_applied, resources.c.desired, each.digest),
            # A cause of its own, and still NULL where nothing failed.
            "failure_group": func.left(func.md5(resources.c.failure_group + name), 10),
        }
        same_kind = resources.c.kind == each.key.split("/")[1]
        _copy(connection, resources, own, resources.c.binding_id == old.c.id, same_kind, *same_member)


def clone_joining(txn: Txn, names: Sequence[str], original: str) -> None:
    """As if each of these members' agents had called, and had said what that of `original` did."""
    member, lease, token = schema.MemberRow, schema.LeaseRow, schema.TokenRow
    known = txn.one(member.query().where(member.name == original))
    facts = member.properties, member.kubernetes_version, member.agent_version, member.apis
    values = {column: getattr(known, column.key) for column in (*facts, member.protocol_version, member.facts_at)}
    txn.execute(update(member).where(member.name.in_(names)).values({**values, member.cluster_uid: member.name}))
    held = {lease.holder: member.name, lease.last_seen_at: txn.now, lease.expires_at: txn.now + lease_term.seconds}
    txn.execute(update(lease).where(lease.member_id == member.id, member.name.in_(names)).values(held))
    txn.execute(update(token).where(token.name.in_(names)).values({token.unused: False}))


def _copy(connection: Connection, table: Table, changed: Mapping[str, Any], *where: ColumnElement[bool]) -> None:
    columns = [column for column in table.c if column.name != "id"]
    rows = select(*(changed.get(column.name, column) for column in columns)).where(*where)
    connection.execute(insert(table).from_select(columns, rows))
