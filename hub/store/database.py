"""The open database: runs functions in transactions, and passes their hints on after the commit."""

from __future__ import annotations

import contextlib
import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Engine, exc, select

from fleet_api.models.members import Scope
from hub.errors import LockTimeoutError, UnavailableError
from hub.store.engine import for_reading, upsert
from hub.store.keyring import DIGEST_KEY, Keyring, MissingKeyError, keyed_digest
from hub.store.schema import BlobRow, HubRow
from hub.store.transaction import Hints, Txn

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")
_ATTEMPTS = 6
_LOST_A_RACE = {"40001", "40P01"}
# The driver files these with outages, but the fault is in what was written.
_LIMIT_EXCEEDED = "54"
_LOCK_NOT_AVAILABLE = "55P03"


def unavailable(error: exc.SQLAlchemyError) -> UnavailableError:
    cause = str(getattr(error, "orig", None) or "every connection is busy").partition("\n")[0]
    return UnavailableError(f"The hub cannot use its database: {cause}")


class Database:
    def __init__(self, engine: Engine, keyring: Keyring) -> None:
        """Raises MissingKeyError unless the keyring opens all that is stored."""
        self.engine = engine
        self.keyring = keyring
        self.on_commit: Callable[[Hints], None] = lambda hints: None
        # Set only on a private caller's own copy.
        self.readable: Sequence[Scope] | None = None
        self._reader = for_reading(engine)
        # SQLite's own waiting for its one writer is by sleeping.
        self._turn = threading.Lock() if engine.dialect.name == "sqlite" else contextlib.nullcontext()
        self._digest_key = b""
        self._digest_key = self.write(_unlock)

    def digest_of(self, content: bytes) -> str:
        return keyed_digest(self._digest_key, content)

    def read(
        self, function: Callable[Concatenate[Txn, _Args], _Result], /, *args: _Args.args, **kwargs: _Args.kwargs
    ) -> _Result:
        """Call `function` on one snapshot of the database."""
        return self._run(self._reader, lambda txn: function(txn, *args, **kwargs))[0]

    def write(
        self, function: Callable[Concatenate[Txn, _Args], _Result], /, *args: _Args.args, **kwargs: _Args.kwargs
    ) -> _Result:
        """Call `function` in a transaction, and again if that loses a race."""
        with self._turn:
            result, hints = self._run(self.engine, lambda txn: function(txn, *args, **kwargs))
        self.on_commit(hints)
        return result

    def answers(self) -> bool:
        try:
            return self.read(lambda txn: txn.scalar(select(HubRow.id))) is not None
        except UnavailableError:
            return False

    def _run(self, engine: Engine, function: Callable[[Txn], _Result]) -> tuple[_Result, Hints]:
        for attempt in range(_ATTEMPTS):
            committing = False
            try:
                with engine.begin() as connection:
                    txn = Txn(connection, self.keyring, self._digest_key, self.readable)
                    result = function(txn)
                    with txn.every_row():
                        txn.before_commit()
                    committing = True
                return result, txn.hints
            except exc.DBAPIError as error:
                state = getattr(error.orig, "sqlstate", None) or ""
                raced = isinstance(error, exc.IntegrityError) or state in _LOST_A_RACE
                too_large = state.startswith(_LIMIT_EXCEEDED)
                # A commit that broke off may have happened, so it is never repeated.
                if (raced or (error.connection_invalidated and not committing)) and attempt < _ATTEMPTS - 1:
                    time.sleep(random.uniform(0, 0.01 * 2**attempt))
                elif state == _LOCK_NOT_AVAILABLE:
                    raise LockTimeoutError("Another transaction holds the rows that this needs. Try again.") from None
                elif (isinstance(error, exc.OperationalError) and not too_large) or error.connection_invalidated:
                    raise unavailable(error) from None
                else:
                    raise
            except exc.TimeoutError as error:
                raise unavailable(error) from None
        raise AssertionError("the last attempt returns or raises")


def _unlock(txn: Txn) -> bytes:
    """The digest key, made along with the hub's identity if the database is new."""
    sealed = txn.keyring.seal(secrets.token_bytes(32), DIGEST_KEY)
    first = {HubRow.id: 1, HubRow.hub_id: secrets.token_hex(8), HubRow.epoch: int(txn.now), HubRow.digest_key: sealed}
    txn.execute(upsert(txn.dialect, HubRow.__table__).values(first).on_conflict_do_nothing())
    return open_digest_key(txn)


def open_digest_key(txn: Txn) -> bytes:
    """Returns the digest key. Raises MissingKeyError unless the keyring opens all that is stored."""
    if missing := txn.scalar(select(BlobRow.key_id).where(BlobRow.key_id.not_in(txn.keyring.ids)).limit(1)):
        raise MissingKeyError(missing)
    return txn.keyring.open(txn.one(HubRow.query()).digest_key, DIGEST_KEY)
