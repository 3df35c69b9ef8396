"""The sync loop: it holds the lease, takes in the hub's replies, and decides whether they may be acted on."""

from __future__ import annotations

import contextlib
import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from fleet_api.errors import ApiError, FleethubError
from fleet_api.protocol import AgentMessage, ApiServerOutage, Position, SyncReply, SyncRequest
from member_agent import metrics
from member_agent.apply.marker import Fence
from member_agent.cluster.api import KubeApi, KubeError
from member_agent.cluster.member import Cluster
from member_agent.sync import survey
from member_agent.sync.briefing import Briefing
from member_agent.sync.dispatcher import Dispatcher
from member_agent.sync.enrolment import Enrolment
from member_agent.sync.hub import REFUSALS, Hub
from member_agent.sync.lease import Lease
from member_agent.sync.monitor import Monitor
from member_agent.sync.outage import OutageTiming, outage_cause
from member_agent.sync.preview import answer_preview
from member_agent.sync.session import Session

log = logging.getLogger(__name__)

_WAIT_SECONDS = 25
_REPLY_SECONDS = 20
_LONGEST_PAUSE_SECONDS = 5
_SHUTDOWN_SECONDS = 10
# A kind that takes longer does not hold up the start. The survey keeps trying it.
_FIRST_SCAN_SECONDS = 10


@dataclass
class _Following:
    """A session with the threads that serve it. It ends whenever what the agent remembers may no longer be true."""

    session: Session
    dispatcher: Dispatcher
    briefing: Briefing
    hold: str | None
    held: Position
    previews: set[int] = field(default_factory=set)


class Agent:
    def __init__(self, api: KubeApi, hub: Hub, enrolment: Enrolment, resync_seconds: float) -> None:
        self._api, self._hub, self._enrolment, self._resync_seconds = api, hub, enrolment, resync_seconds
        self._cluster: Cluster | None = None
        self._scanned: survey.Scan | None = None
        self._seen: dict[str, Fence] = {}
        self._hub_id: str | None = None
        self._following: _Following | None = None
        self._needs_token = True
        self._timing = OutageTiming()
        self._unusable_since: float | None = None
        """When the first of the probes that have failed in a row was sent."""
        self._stopping = threading.Event()
        self._taking_in = threading.Lock()
        metrics.MAY_WRITE.set_function(lambda: bool((now := self._following) and now.session.may_write))

    def run(self) -> None:
        failures, complaint = 0, ""
        while not self._stopping.is_set():
            try:
                self._sync(wait=not failures)
            except Exception as error:
                failures += 1
                if (said := self._react(error)) != complaint:
                    log.warning("%s", said, exc_info=not isinstance(error, FleethubError | KubeError))
                complaint = said
                pause = min(_LONGEST_PAUSE_SECONDS, 0.1 * 2 ** min(failures, 10))
                if isinstance(error, KubeError):
                    pause = max(1, pause)
                self._stopping.wait(pause * random.uniform(0.5, 1))
            else:
                if failures:
                    log.info("In touch with the hub again.")
                failures, complaint = 0, ""

    def stop(self) -> None:
        """Let the writes in flight end, then give the lease up so that the next agent need not wait for it."""
        self._stopping.set()
        with self._taking_in:
            following = self._following
        if following and following.dispatcher.close(_SHUTDOWN_SECONDS):
            with contextlib.suppress(FleethubError):
                self._hub.send("release", AgentMessage(instance=self._hub.instance), timeout=5)

    def _react(self, error: Exception) -> str:
        if isinstance(error, KubeError):
            return outage_cause(error)
        if isinstance(error, ApiError) and error.status in REFUSALS:
            self._unfollow()
            self._needs_token = error.status == 401
            return f"The hub refused this agent: {error.detail}"
        return str(error)

    def _sync(self, *, wait: bool) -> None:
        cluster, longest_wait = self._probe()
        if self._needs_token:
            self._enrolment.refresh(cluster.uid)
            self._needs_token = False
        following = self._following
        if following:
            self._seen[following.session.hub_id] = following.session.lease.seen
        # While the lease was not ours, another agent may have finished works that no later reply would mention.
        current = following if following and (following.hold or not following.session.lease.lapsed) else None
        seen = self._seen.get(self._hub_id or "", Fence())
        request = SyncRequest(
            instance=self._hub.instance,
            cluster_uid=cluster.uid,
            held=current.held if current else Position(),
            seen=Position(epoch=seen.epoch, cursor=seen.cursor),
            seen_hub=self._hub_id,
            holding=bool(following and following.hold),
            wait_seconds=longest_wait if wait and current else 0,
        )
        sent_at = time.monotonic()
        reply = self._hub.sync(request, timeout=request.wait_seconds + _REPLY_SECONDS)
        self._timing = OutageTiming.for_lease(reply.lease_seconds)
        metrics.LAST_SYNC.set_to_current_time()
        with self._taking_in:
            if not self._stopping.is_set():
                self._take_in(cluster, reply, sent_at + reply.lease_seconds)

    def _probe(self) -> tuple[Cluster, float]:
        """The cluster, and how long the next sync may wait. Raises KubeError if there is to be no sync."""
        sent_at, cluster = time.monotonic(), self._cluster
        try:
            if not (cluster and cluster.is_still_itself(self._timing.probe_timeout)):
                cluster = self._meet_cluster()
        except KubeError as error:
            self._unusable_since = self._unusable_since or sent_at
            grace_left = self._unusable_since + self._timing.grace - time.monotonic()
            if grace_left <= 0 and error.status != 429:
                self._report_outage(error)
            if grace_left <= 0 or cluster is None or cluster.replaced:
                raise
            return cluster, min(self._timing.probe_interval, grace_left)
        self._unusable_since = None
        metrics.API_SERVER_DOWN.set(0)
        return cluster, _WAIT_SECONDS

    def _report_outage(self, error: KubeError) -> None:
        metrics.API_SERVER_DOWN.set(1)
        if self._following:
            self._following.session.lease.revoke()
        try:
            if self._enrolment.use_token_file() or not self._needs_token:
                self._hub.send(
                    "outage", ApiServerOutage(instance=self._hub.instance, message=outage_cause(error)), timeout=10
                )
        except FleethubError as refusal:
            # An older hub has no such route. It finds the member silent when the lease lapses.
            log.debug("Cannot tell the hub of the outage: %s", refusal)
        # The next session starts as after a restart, and so checks every object again.
        self._unfollow()

    def _meet_cluster(self) -> Cluster:
        if self._cluster:
            log.warning("Another cluster now answers at the member's address.")
        self._unfollow()
        cluster = Cluster(self._api)
        self._scanned = survey.scan(cluster, timeout=_FIRST_SCAN_SECONDS)
        for kind, cause in self._scanned.unlisted.items():
            log.warning("Starting without a list of %s, which is tried again later: %s", kind.path(), cause)
        cluster.marked = set(self._scanned.found)
        self._seen = survey.newest_fences(self._scanned.found)
        self._cluster, self._hub_id = cluster, max(self._seen, key=self._seen.__getitem__, default=None)
        return cluster

    def _take_in(self, cluster: Cluster, reply: SyncReply, until: float) -> None:
        if reply.hub_id != self._hub_id:
            self._unfollow()
            self._hub_id = reply.hub_id
            if reply.hub_id in self._seen:
                return  # It has yet to hear how far this member had got.
        following = self._following
        if following and (following.session.epoch, following.hold) != (reply.position.epoch, reply.hold):
            self._unfollow()
            following = None
        if not reply.full and not (following and (following.hold or not following.session.lease.lapsed)):
            return
        forgotten = following and reply.full and following.session.works.keys() - {work.id for work in reply.works}
        if following is None:
            following = self._following = self._follow(cluster, reply)
        following.dispatcher.receive(reply, None if reply.hold else until)
        following.held = reply.position
        if reply.hold or forgotten:
            following.briefing.survey_again()
        for id in set(reply.previews) - following.previews:
            _start("preview", partial(answer_preview, following.session, id))
        following.previews = set(reply.previews)

    def _follow(self, cluster: Cluster, reply: SyncReply) -> _Following:
        if reply.hold:
            log.warning("The hub is holding member %s, so nothing is written: %s", reply.member, reply.hold)
        else:
            log.info("Following the hub as member %s.", reply.member)
        lease = Lease(self._seen.get(reply.hub_id, Fence()))
        works = {work.id: work for work in reply.works}
        session = Session(self._hub, reply.hub_id, reply.position.epoch, cluster, lease, works)
        dispatcher = Dispatcher(session, self._resync_seconds)
        briefing = Briefing(session, self._resync_seconds, self._scanned, holding=bool(reply.hold))
        self._scanned = None
        _start("monitor", Monitor(session, dispatcher, self._resync_seconds).run)
        _start("facts", briefing.run_facts)
        _start("survey", briefing.run_surveys)
        return _Following(session, dispatcher, briefing, reply.hold, reply.position)

    def _unfollow(self) -> None:
        if following := self._following:
            following.session.lease.revoke()
            self._seen[following.session.hub_id] = following.session.lease.seen
            following.dispatcher.close(_SHUTDOWN_SECONDS)
            self._following = None


def _start(name: str, target: Callable[[], None]) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()
