"""One look at one placed resource, on a thread of the shared pool."""

from __future__ import annotations

import logging
import time
import traceback
from dataclasses import dataclass, replace

from fleet_api.errors import FleethubError
from fleet_api.protocol import ConditionReport, Notice, Work
from fleet_api.reasons import Reason
from member_agent.apply.draft import Refused
from member_agent.apply.failures import failed
from member_agent.apply.forced_rollback import delete_stuck_pod
from member_agent.apply.locating import locate
from member_agent.apply.outcome import Context, Interrupted, Outcome
from member_agent.apply.place import Placing
from member_agent.apply.prune import Pruning
from member_agent.cluster.api import KubeError
from member_agent.health.stateful_sets import StatefulPods
from member_agent.metrics import APPLY_SECONDS
from member_agent.sync.placed import Placed
from member_agent.sync.session import Session

log = logging.getLogger(__name__)


@dataclass
class Steps:
    """Methods raise Interrupted, or FleethubError if the hub does not answer. Any other trouble is an outcome."""

    session: Session
    work: Work
    context: Context
    deferring: bool = False

    def look(self, placed: Placed) -> Outcome:
        self.context.permit()
        try:
            with self.session.lock(placed.identity), APPLY_SECONDS.time():
                return self._place(placed) if placed.resource.digest else self._prune(placed)
        except (Interrupted, FleethubError):
            raise
        except Exception as error:
            # One odd object must not stop the rest. The error's own text could quote a Secret.
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("%s: unexpected %s", placed.identity, type(error).__name__, extra={"traceback": where})
            message = f"{placed.identity}: the agent met an unexpected {type(error).__name__}."
            return Outcome(failed(Reason.APPLY_FAILED, message, type(error).__name__), placed.record)

    def look_at_pods(self, placed: Placed) -> tuple[ConditionReport | None, Notice | None]:
        assert placed.outcome and placed.outcome.health and placed.outcome.health.pods
        pods = placed.outcome.health.pods
        try:
            if self.work.forced_rollback and isinstance(pods, StatefulPods):
                with self.session.lock(placed.identity):
                    if notice := delete_stuck_pod(self.context, pods):
                        return None, notice
            return pods.trouble(self.session.cluster), None
        except KubeError:
            return placed.trouble, None

    def _place(self, placed: Placed) -> Outcome:
        resource, record, strategy = placed.resource, placed.record, self.work.strategy
        assert resource.digest
        if owner := resource.blocked_by:
            message = f"{placed.identity} belongs to placement {owner}, which gives it other content."
            verdict = failed(Reason.OWNED_BY_OTHER_PLACEMENT, message, owner)
            return Outcome(verdict, replace(record, fingerprint=None))
        try:
            handle = locate(self.context, placed.identity, resource.version)
        except Refused as refusal:
            return Outcome(refusal.verdict, replace(record, fingerprint=None))
        placed.kind, placed.identity = handle.kind, handle.identity
        heard_of = record.uid or record.last_applied or placed.version or placed.identity in self.session.cluster.marked
        # The other settings are for objects that are expected to exist.
        creating = (strategy.type, strategy.when_to_take_over) == ("ServerSideApply", "Always")
        placing = Placing(self.context, handle, resource.digest, record)
        outcome = placing.run(probably_new=creating and not heard_of, rerun=placed.rerun)
        if outcome.wrote:
            self.session.cluster.marked.add(placed.identity)
        return outcome

    def _prune(self, placed: Placed) -> Outcome:
        outcome = Pruning(
            self.context,
            placed.identity,
            placed.resource.version,
            placed.record,
            self.session.wanted,
            abandon=self.work.abandon,
            keep=placed.resource.keep,
            deferred=self.deferring,
            waited_seconds=time.monotonic() - placed.since if placed.since else 0,
        ).run()
        if outcome.gone and placed.identity not in self.session.wanted():
            self.session.cluster.marked.discard(placed.identity)
        return outcome
