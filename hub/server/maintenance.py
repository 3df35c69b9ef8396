"""From settings and file names to a backup, a restore or a key rotation."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sqlalchemy import exc

from fleet_api.errors import FleethubError
from fleet_api.wording import count
from hub.features.recovery import backups
from hub.server.opening import configured_keyring, database_file, engine_of, key_file, open_database
from hub.settings import Settings
from hub.store import backup_file, blobs
from hub.store.database import unavailable


def back_up(settings: Settings, name: str) -> None:
    _require_hub(settings)
    if name == "-" and sys.stdout.isatty():
        raise FleethubError("A backup is not text. Name a file, or redirect the output.")
    target = contextlib.nullcontext(sys.stdout.buffer) if name == "-" else _replacing(Path(name).resolve())
    with target as file, _database_errors():
        backups.back_up(engine_of(settings, only_reads=True), file)
        file.flush()


def restore(settings: Settings, name: str, *, replace: bool) -> str:
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file, _database_errors():
        engine = engine_of(settings)
        keyring = configured_keyring(settings, engine)
        if keyring is None:
            other_way = f", or copy its file to {key_file(settings)}" if engine.dialect.name == "sqlite" else ""
            raise FleethubError(
                f"Restoring takes the backup's encryption key. Set FLEETHUB_ENCRYPTION_KEYS{other_way}."
            )
        return backups.restore(engine, keyring, file, replace=replace)


def announce_restore(settings: Settings) -> None:
    _require_hub(settings)
    open_database(settings).write(backups.announce)


def rotate_keys(settings: Settings) -> str:
    _require_hub(settings)
    database = open_database(settings)
    done, behind = blobs.rotate(database)
    if behind:
        raise FleethubError(
            f"A hub or worker still encrypts with an older key, and stored {count(behind, 'manifest')} meanwhile. "
            "Restart each with the new key first, then run this again."
        )
    return (
        f"Encrypted {count(done, 'manifest')} anew. The database needs only the first key, {database.keyring.ids[0]}. "
        "Earlier backups still need theirs."
    )


def _require_hub(settings: Settings) -> None:
    """Refuses a data folder that has no hub, so that a mistyped one does not become a new, empty hub."""
    if not settings.database_url and not database_file(settings).exists():
        raise FleethubError(f"There is no hub in {settings.data_dir}. Give --data-dir, or set FLEETHUB_DATABASE_URL.")


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except exc.DatabaseError as error:
        raise unavailable(error) from None


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes the place of `path` once all of it is on the disk."""
    if path.exists() and not _is_expendable(path):
        raise FleethubError(f"{path} exists and is not a backup. Name another file, or - for standard output.")
    try:
        with tempfile.TemporaryDirectory(prefix=".fleethub-backup-", dir=path.parent) as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                yield file
                os.fsync(file.fileno())
            os.replace(file.name, path)
    except OSError as error:
        raise FleethubError(f"Cannot write {path}: {error.strerror}.") from None


def _is_expendable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file, contextlib.suppress(FleethubError):
        backup_file.read(file)
        return True
    return path.stat().st_size == 0
