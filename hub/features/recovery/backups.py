"""Taking a backup, and going back to one without touching any member."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import IO

from sqlalchemy import Connection, Engine, delete, func, select, update

from fleet_api.errors import FleethubError
from fleet_api.wording import count
from hub.features.recovery.delivery import start_epoch
from hub.store import backup_file, copying, migrate
from hub.store.database import open_digest_key
from hub.store.engine import for_reading
from hub.store.keyring import Keyring, MissingKeyError
from hub.store.schema import (
    EventRow,
    HubRow,
    MemberRow,
    PlacementRow,
    SessionRow,
    SurveyRow,
    TokenRow,
    WebhookRow,
)
from hub.store.transaction import Lock, Txn, take_lock


def back_up(engine: Engine, file: IO[bytes]) -> None:
    """Write a backup from one snapshot, which delays no writer. It needs no key, and copies any schema as it is."""
    with for_reading(engine).begin() as connection:
        revision = migrate.revision_of(connection)
        if revision is None or connection.scalar(select(HubRow.id)) is None:
            raise FleethubError("No hub has run on this database, so there is nothing to back up.")
        header = backup_file.Header(
            format="fleethub-backup",
            format_version=backup_file.FORMAT_VERSION,
            schema_revision=revision,
            created_at=datetime.now(UTC),
        )
        backup_file.write(file, header, copying.dump(connection, revision))


def restore(engine: Engine, keyring: Keyring, file: IO[bytes], *, replace: bool) -> str:
    """Load a backup, and describe what it had. This is one transaction, so a failure leaves the database as it was."""
    header, batches = backup_file.read(file)
    with engine.begin() as connection:
        migrate.require_known(connection, header.schema_revision, "backup")
        take_lock(connection, Lock.MIGRATE)
        reached, last_event = _clear(connection, replace=replace)
        txn = Txn(connection, keyring, digest_key=b"")
        try:
            copying.load(connection, header.schema_revision, batches, keyring)
            open_digest_key(txn)
        except MissingKeyError as error:
            raise FleethubError(
                f"The backup is encrypted with key {error.key_id}, which is not among this process's keys. "
                "Nothing was changed. Add that key to FLEETHUB_ENCRYPTION_KEYS, here and for every hub and worker."
            ) from None
        txn.execute(update(HubRow).where(HubRow.epoch < reached).values(epoch=reached))
        # Whoever follows the log asks for ids above the last that it saw.
        copying.skip_ids(connection, EventRow.__table__, last_event)
        taken = f"the backup of {header.created_at:%Y-%m-%d %H:%M:%S} UTC"
        announce(txn, f"The database was restored from {taken}.")
        txn.before_commit()
        return f"Restored {_describe_contents(connection) or 'an empty hub'} from {taken}."


def announce(txn: Txn, what: str = "The database was restored.") -> None:
    start_epoch(txn, paused=what)
    # The stored summaries tell of the members as they were.
    txn.enqueue("placement", txn.scalars(select(PlacementRow.id)))
    # What agents found back then would pass for what resuming would change now.
    txn.execute(delete(SurveyRow))
    # Some of these sessions may have been ended since the backup.
    txn.execute(delete(SessionRow))
    # Whatever was waiting for the webhook has been sent since, or is no longer true.
    newest = select(func.coalesce(func.max(EventRow.id), 0)).scalar_subquery()
    txn.execute(update(WebhookRow).values({WebhookRow.cursor: newest, WebhookRow.attempts: 0, WebhookRow.due_at: 0}))
    txn.log("Restored", f"{what} Delivery is paused.")


def _clear(connection: Connection, *, replace: bool) -> tuple[int, int]:
    """Drop the hub's tables, and return the epoch and the event id that it had reached."""
    revision = migrate.revision_of(connection)
    if revision is None:
        return 0, 0
    copying.lock_out(connection, revision)
    if not replace and (contents := _describe_contents(connection)):
        raise FleethubError(f"This hub has {contents}. To discard them for the backup's, add --replace.")
    epoch: int = connection.scalar(select(HubRow.epoch)) or 0
    last_event: int = connection.scalar(select(func.max(EventRow.id))) or 0
    copying.drop(connection, revision)
    return epoch, last_event


def _describe_contents(connection: Connection) -> str:
    """The counts of members, placements and tokens in words, or nothing for a hub that has only been started."""
    queries = {
        "member": select(func.count(MemberRow.id)),
        "placement": select(func.count(PlacementRow.id)),
        "token": select(func.count()).where(TokenRow.handle.is_not(None)),
    }
    counts = {noun: connection.scalar(query) or 0 for noun, query in queries.items()}
    if not (counts["member"] or counts["placement"] or counts["token"] > 1):
        return ""
    return "{}, {} and {}".format(*(count(number, noun) for noun, number in counts.items()))
