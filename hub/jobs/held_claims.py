"""The claims that one worker holds: it renews them, and stops a run whose claim has been lost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hub.store import claims
from hub.store.claims import Claim
from hub.store.database import Database


class HeldClaims:
    def __init__(self) -> None:
        self._by_owner: dict[str, Claim] = {}
        self._stopping = False

    @contextlib.contextmanager
    def holding(self, claim: Claim) -> Iterator[None]:
        self._by_owner[claim.owner] = claim
        if self._stopping:
            claim.stopped.set()
        try:
            yield
        finally:
            del self._by_owner[claim.owner]

    def renew(self, database: Database) -> None:
        if held := self._by_owner.copy():
            for owner in held.keys() - database.write(claims.renew, list(held)):
                held[owner].stopped.set()

    def stop_runs(self) -> None:
        self._stopping = True
        for claim in self._by_owner.copy().values():
            claim.stopped.set()
