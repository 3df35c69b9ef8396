"""The claims of one worker's runs: it renews them, and stops a run whose claim has been lost."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from hub.store import claims
from hub.store.claims import Claim
from hub.store.database import Database


class ActiveClaims:
    def __init__(self) -> None:
        self._by_owner: dict[str, Claim] = {}
        self._stopping = False

    @contextlib.contextmanager
    def renewing(self, claim: Claim) -> Iterator[None]:
        self._by_owner[claim.owner] = claim
        if self._stopping:
            claim.stopped.set()
        try:
            yield
        finally:
            del self._by_owner[claim.owner]

    def renew(self, database: Database) -> None:
        if active := self._by_owner.copy():
            for owner in active.keys() - database.write(claims.renew, list(active)):
                active[owner].stopped.set()

    def stop_runs(self) -> None:
        self._stopping = True
        for claim in self._by_owner.copy().values():
            claim.stopped.set()
