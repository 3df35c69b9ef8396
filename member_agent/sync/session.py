"""What every work shares while the agent follows one hub, in one epoch, on one cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from fleet_api.identity import Identity
from fleet_api.protocol import Work
from member_agent.apply.outcome import Interrupted
from member_agent.apply.prune import Wanted
from member_agent.cluster.member import Cluster
from member_agent.sync.hub import Hub
from member_agent.sync.lease import Lease

_CONCURRENT_OBJECTS = 24


@dataclass(eq=False)
class Session:
    hub: Hub
    hub_id: str
    epoch: int
    cluster: Cluster
    lease: Lease
    works: dict[int, Work] = field(default_factory=dict)
    """The latest of each. The mapping is replaced, never changed, so any thread can read it."""
    ended: bool = False
    pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(_CONCURRENT_OBJECTS, "object"))
    custom_pool: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(_CONCURRENT_OBJECTS, "custom"))
    """For custom resources. When a conversion webhook hangs, the Deployment that fixes it must still get a thread."""
    _wanted: tuple[dict[int, Work], Wanted] | None = None
    _locks: WeakValueDictionary[Identity, threading.Lock] = field(default_factory=WeakValueDictionary)
    _guard: threading.Lock = field(default_factory=threading.Lock)

    @property
    def may_write(self) -> bool:
        return self.lease.may_write and not (self.ended or self.cluster.replaced)

    def permit_for(self, work: Work) -> Callable[[], None]:
        def permit() -> None:
            if not self.may_write or self.works.get(work.id) is not work:
                raise Interrupted

        return permit

    def wanted(self) -> Wanted:
        with self._guard:
            works = self.works
            if self._wanted is None or self._wanted[0] is not works:
                self._wanted = works, Wanted(_wanted_by(works.values()))
            return self._wanted[1]

    def lock(self, identity: Identity) -> threading.Lock:
        """Works that share an object take turns at it."""
        with self._guard:
            return self._locks.setdefault(identity, threading.Lock())


def _wanted_by(works: Iterable[Work]) -> Iterable[Identity]:
    claiming = (work for work in works if work.strategy.type != "ReportDiff")
    return (resource.identity for work in claiming for resource in work.resources if resource.digest)
