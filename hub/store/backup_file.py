"""The backup file: gzip, whose checksum and length tell a whole file from a damaged one, over lines of JSON.

The first line is the header. Each line after it is {"table": NAME, "rows": [{COLUMN: VALUE}]}, with bytes in base64
and each table after those that it refers to. The last is {"end": true}.
"""

from __future__ import annotations

import contextlib
import gzip
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any, Literal, NamedTuple

import orjson
from pydantic import ValidationError

from fleet_api.base import Model
from fleet_api.errors import FleethubError

FORMAT_VERSION = 1
_HEADER_BYTES = 4096
_END = {"end": True}


class Header(Model):
    format: Literal["fleethub-backup"]
    format_version: int
    schema_revision: str
    created_at: datetime


class TableRows(NamedTuple):
    table: str
    rows: list[dict[str, Any]]


class DamagedError(FleethubError):
    def __init__(self, cause: str = "damaged") -> None:
        super().__init__(f"The backup is {cause}. Nothing was changed. Copy it again, or use another.")


def write(file: IO[bytes], header: Header, batches: Iterable[TableRows]) -> None:
    # Most of it is encrypted, so a higher level would cost time and gain little.
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as stream:
        stream.write(_line(header.to_json()))
        for batch in batches:
            stream.write(_line(batch._asdict()))
        # gzip closes its stream properly after an error too.
        stream.write(_line(_END))


def read(file: IO[bytes]) -> tuple[Header, Iterator[TableRows]]:
    """Returns a backup's header and its batches of rows. The file is known to be whole only after the last batch."""
    stream = gzip.GzipFile(mode="rb", fileobj=file)
    with _reading():
        try:
            header = Header.model_validate_json(stream.readline(_HEADER_BYTES))
        except (gzip.BadGzipFile, ValidationError):
            raise FleethubError(
                "This is not a backup as fleethub db backup writes it. Nothing was changed. Load a pg_dump with "
                "PostgreSQL's own tools, then run fleethub db announce-restore."
            ) from None
    if header.format_version > FORMAT_VERSION:
        raise FleethubError("The backup is from a newer fleethub. Upgrade fleethub to restore it.")
    return header, _batches(stream)


def _batches(stream: gzip.GzipFile) -> Iterator[TableRows]:
    with _reading():
        for line in iter(stream.readline, _line(_END)):
            if not line:
                raise EOFError
            yield TableRows(**orjson.loads(line))
        if stream.read(1):
            raise DamagedError


def _line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except EOFError:
        raise DamagedError("cut short") from None
    except (gzip.BadGzipFile, zlib.error, orjson.JSONDecodeError, TypeError):
        raise DamagedError from None
