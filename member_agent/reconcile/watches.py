"""The watches of one session: which are open, and handing their events to the reconcilers.

A watch starts from the resourceVersion of a list by `resync.py`, which also lists whatever no watch covers.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection

from fleet_api.identity import Identity
from member_agent import metrics
from member_agent.cluster.api import KubeError
from member_agent.cluster.discovery import ApiResource
from member_agent.cluster.watch import Change, Watch
from member_agent.reconcile.reconciler import WorkReconciler
from member_agent.reconcile.resource_state import GroupVersionKind, ResourceState
from member_agent.reconcile.retries import Backoff
from member_agent.reconcile.session import Session

log = logging.getLogger(__name__)

# Events are taken in together, so that a thousand of our own writes do not wake the event loop a thousand times.
_GATHER_SECONDS = 0.03
# A watch that lasted so long was working, and is started again at once.
_WORKING_SECONDS = 3
_LONGEST_RETRY_SECONDS = 30
# Of one kind, for an agent that has its rights namespace by namespace. Each takes a thread and a connection.
_MOST_NAMESPACES = 20

_Scope = tuple[GroupVersionKind, str]
"""What one watch covers: a kind and a namespace, or "" for all namespaces."""


class Watches:
    def __init__(self, session: Session, reconcilers: dict[int, WorkReconciler]) -> None:
        self._session, self._reconcilers, self._loop = session, reconcilers, asyncio.get_running_loop()
        self._running: dict[_Scope, Watch] = {}
        self._backoffs: defaultdict[_Scope, Backoff] = defaultdict(Backoff)
        self._by_namespace: set[GroupVersionKind] = set()
        self._told_of_refusal = False
        self._events: deque[tuple[Identity, Change]] = deque()
        self._has_events = threading.Event()

    def covers(self, state: ResourceState) -> bool:
        """Whether its next change will come as an event."""
        running = self._find(state)
        return running is not None and running.opened.is_set() and state.is_marked

    def needs_list(self, state: ResourceState, now: float) -> bool:
        """Whether a list is needed: to start the object's watch from, or for a change made before that watch began."""
        if not state.is_marked:
            return False
        if running := self._find(state):
            return state.checked_at < running.since
        return self._backoffs[self._scope(state)].due <= now

    def start(
        self, kind: ApiResource, states: Collection[ResourceState], version: str, now: float
    ) -> set[ResourceState]:
        """Starts watches from a list that ended at `now`. Returns the resources whose watch starts from it."""
        missing = self._missing(states, now)
        if keys := {key for key, namespace in missing if namespace and not self._has_few_namespaces(key)}:
            self._by_namespace -= keys
            return set()
        for scope in missing:
            watch = Watch(self._session.cluster.api, kind, scope[1], self._session.selector, now)
            self._running[scope] = watch
            threading.Thread(target=self._follow, args=(scope, watch, version), name="watch", daemon=True).start()
        return {state for state in states if self._scope(state) in missing}

    def postpone(self, states: Collection[ResourceState], now: float) -> None:
        """Puts off the next attempt to watch these resources, after a list that gave no version to start from."""
        for scope in self._missing(states, now):
            self._back_off(scope, now)

    def keep_only(self, kinds: Collection[GroupVersionKind]) -> None:
        for scope in [scope for scope in self._running if scope[0] not in kinds]:
            self._running.pop(scope).stopped.set()
        metrics.WATCHES.set(sum(each.opened.is_set() for each in self._running.values()))

    def _find(self, state: ResourceState) -> Watch | None:
        key = state.group_version_kind
        return self._running.get((key, "")) or self._running.get((key, state.identity.namespace))

    def _scope(self, state: ResourceState) -> _Scope:
        key = state.group_version_kind
        return key, state.identity.namespace if key in self._by_namespace else ""

    def _missing(self, states: Collection[ResourceState], now: float) -> set[_Scope]:
        scopes = {self._scope(state) for state in states if state.is_marked and not self._find(state)}
        return {scope for scope in scopes if self._backoffs[scope].due <= now}

    def _back_off(self, scope: _Scope, now: float) -> None:
        longest = max(_LONGEST_RETRY_SECONDS, self._session.resync_seconds)
        self._backoffs[scope] = self._backoffs[scope].after_failure(now, longest)

    def _follow(self, scope: _Scope, watch: Watch, version: str) -> None:
        """Reads a watch's events until it ends. This runs on the watch's own thread."""
        status = 0
        try:
            watch.follow(version, self._deliver)
        except KubeError as error:
            status = error.status
            log.debug("The watch of %s ended: %s", scope[0].kind, error.summary)
        except Exception as error:
            # Its text could quote the object.
            log.error("The watch of %s met an unexpected %s.", scope[0].kind, type(error).__name__)
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._ended, scope, watch, status)

    def _deliver(self, identity: Identity, change: Change) -> None:
        """Hands an event from a watch's thread to the event loop."""
        self._events.append((identity, change))
        if not self._has_events.is_set():
            self._has_events.set()
            self._loop.call_soon_threadsafe(self._loop.call_later, _GATHER_SECONDS, self._hand_over)

    def _hand_over(self) -> None:
        self._has_events.clear()
        changes = dict(self._events.popleft() for _ in range(len(self._events)))
        for reconciler in self._reconcilers.values():
            reconciler.take_changes(changes)

    def _ended(self, scope: _Scope, watch: Watch, status: int) -> None:
        if watch.stopped.is_set():
            return
        (key, namespace), now = scope, time.monotonic()
        if now - self._running.pop(scope).since > _WORKING_SECONDS and watch.opened.is_set():
            self._backoffs.pop(scope, None)
        else:
            self._back_off(scope, now)
        if status == 403 and not namespace and self._has_few_namespaces(key):
            self._by_namespace.add(key)
        elif status == 403:
            self._by_namespace.discard(key)
            self._tell_of_refusal(key)
        self._session.check_soon.set()

    def _has_few_namespaces(self, key: GroupVersionKind) -> bool:
        states = (state for each in self._reconcilers.values() for state in each.resources.values())
        namespaces = {state.identity.namespace for state in states if state.group_version_kind == key}
        return "" not in namespaces and len(namespaces) <= _MOST_NAMESPACES

    def _tell_of_refusal(self, key: GroupVersionKind) -> None:
        if not self._told_of_refusal:
            self._told_of_refusal = True
            log.warning(
                "The agent may not watch %s. It lists each kind that it may not watch every %g s, so drift can last "
                "that long. Add the verb watch to its rules.",
                key.kind,
                self._session.resync_seconds,
            )
