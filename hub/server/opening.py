"""From settings to an open database and its broker."""

from __future__ import annotations

import gc
import sys
from pathlib import Path

from sqlalchemy import Engine, select

from fleet_api.context import write_private
from fleet_api.errors import FleethubError
from fleet_runtime.secret_files import read_secret
from hub.features.charts.helm import process as helm
from hub.jobs.broker import Broker
from hub.settings import Settings
from hub.store import migrate, placements
from hub.store.database import Database
from hub.store.engine import open_engine
from hub.store.keyring import Keyring, new_key
from hub.store.members import lease_term
from hub.store.schema import (
    HubRow,
)


def database_file(settings: Settings) -> Path:
    return settings.data_dir / "fleethub.db"


def engine_of(settings: Settings, *, only_reads: bool = False) -> Engine:
    if settings.database_url:
        return open_engine(settings.database_url.get_secret_value(), only_reads=only_reads)
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise FleethubError(f"Cannot use {settings.data_dir} as the data folder: {error.strerror}.") from None
    return open_engine(f"sqlite:///{str(database_file(settings)).replace('%', '%25').replace('?', '%3F')}")


def key_file(settings: Settings) -> Path:
    return settings.data_dir / "encryption-keys"


def configured_keyring(settings: Settings, engine: Engine) -> Keyring | None:
    if settings.encryption_keys:
        return Keyring(settings.encryption_keys.get_secret_value())
    if engine.dialect.name == "sqlite" and (file := key_file(settings)).exists():
        return Keyring(read_secret(file), str(file))
    return None


def _first_keyring(settings: Settings, engine: Engine) -> Keyring:
    """Makes the first key of a hub that has none. Only SQLite allows that, and keeps the key beside the data."""
    with engine.connect() as connection:
        in_use = connection.scalar(select(HubRow.id)) is not None
    if in_use:
        raise FleethubError("The database is encrypted, and no key is set. Set FLEETHUB_ENCRYPTION_KEYS to its key.")
    if engine.dialect.name != "sqlite":
        raise FleethubError(
            "Set FLEETHUB_ENCRYPTION_KEYS, alike for every hub and worker. fleethub keys generate makes a key."
        )
    key = new_key()
    write_private(key_file(settings), f"{key}\n")
    return Keyring(key)


def open_database(settings: Settings) -> Database:
    """Opens the database, and upgrades it if it is the hub's own SQLite file, which no other process shares."""
    engine = engine_of(settings)
    if settings.database_url:
        migrate.require_current(engine)
    else:
        migrate.upgrade(engine, configured_keyring(settings, engine))
    keyring = configured_keyring(settings, engine) or _first_keyring(settings, engine)
    helm.caps = helm.HelmCaps(settings.helm_cpu_seconds, settings.helm_memory_mib)
    lease_term.seconds = settings.lease_seconds
    placements.default_confirm = settings.confirm_removals
    return Database(engine, keyring)


def tune_interpreter() -> None:
    """Tunes garbage collection and thread switching for a busy hub. Call it once the process has started."""
    # Each collection walks the objects of every parked long-poll and every batch under way.
    gc.freeze()
    gc.set_threshold(200_000)
    # After each statement, a thread waits this long for each busy one. At 5 ms, a small request can take a second.
    sys.setswitchinterval(0.001)


def attach_broker(settings: Settings, database: Database) -> Broker:
    hub_id = database.read(lambda txn: txn.one(HubRow.query()).hub_id)
    broker = Broker(hub_id, settings.redis_url.get_secret_value() if settings.redis_url else None)
    broker.refuse_cluster_mode()
    database.on_commit = broker.publish
    return broker
