"""The hooks of one work: running each stage when the reconciler gets to it, and what is reported of every hook."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from dataclasses import replace
from functools import partial

from fleet_api.protocol import RAN_AS_PLAIN_OBJECT, ConditionReport, Work, WorkResource
from fleet_api.reasons import Reason
from member_agent.apply import failures
from member_agent.apply.earlier_hub import upgrades_earlier_hub
from member_agent.apply.hook_record import RecordStore, Stage
from member_agent.apply.hook_stage import HookStage, Stopped, event_of, hooks_at, run_of
from member_agent.apply.result import ApplyContext, KnownObject, ObjectResult
from member_agent.cluster.api import KubeError
from member_agent.health.conditions import AVAILABLE
from member_agent.health.readiness import Health
from member_agent.reconcile.reporter import Reporter
from member_agent.reconcile.resource_state import AWAITING, NEVER, ResourceState, reason_of
from member_agent.reconcile.retries import Backoff
from member_agent.reconcile.session import Session

log = logging.getLogger(__name__)

_STAGES: tuple[Stage, ...] = ("pre", "post")
_SUCCEEDED = ConditionReport(status="True", reason="HookSucceeded", message="It has run for this revision.")
_LONGEST_POLL_SECONDS = 10
_LONGEST_RETRY_SECONDS = 30
# For so long these are no failure of a hook: a new CRD takes a moment to be served, an earlier pod to stop, and an API
# server to restart.
_GRACE_SECONDS = {Reason.KIND_NOT_SERVED: 45, Reason.DELETION_BLOCKED: 45, Reason.MEMBER_API_UNAVAILABLE: 15}


class WorkHooks:
    """The hooks of one version of a work. What must outlast it is in the member's record and the hub's fingerprints."""

    def __init__(self, session: Session, work: Work, context: ApplyContext, reporter: Reporter) -> None:
        self._session, self._work, self._context, self._reporter = session, work, context, reporter
        hooks = [each for each in work.resources if each.hook]
        self.states = {
            each.id: ResourceState(each, each.identity, KnownObject(), NEVER) for each in hooks if each.digest
        }
        self.due = NEVER
        namespaces = sorted({each.namespace for each in hooks} - {""})
        self._store = RecordStore(context, work.placement, [session.own_namespace, *namespaces[:1]])
        self._choose_hooks(work)
        may_run = bool(self.states) and work.strategy.type != "ReportDiff" and not work.withdrawn
        marked = (each.identity in session.cluster.marked for each in work.resources if not each.hook)
        self._may_be_installed = may_run and work.operation == "Install" and any(marked)
        self._running: dict[Stage, HookStage] = {}
        self._stopped: tuple[Stage, Stopped] | None = None
        self._at = 0, ""
        """The hook and reason that it has been stopped at, and since when."""
        self._since, self._backoff = 0.0, Backoff()
        self._is_on_record = self._ended = False

    def _choose_hooks(self, work: Work) -> None:
        self._operation = work
        """The work, with the operation that it is on this member."""
        runs = work.strategy.type != "ReportDiff"
        self._hooks = {stage: hooks_at(work, stage) if runs else [] for stage in _STAGES}
        self._finished = {stage for stage in _STAGES if all(self._has_run(each, stage) for each in self._hooks[stage])}

    def pending(self, stage: Stage) -> list[WorkResource]:
        return [] if stage in self._finished else self._hooks[stage]

    def has_begun(self, stage: Stage) -> bool:
        return stage in self._running

    async def run(self, stage: Stage) -> bool:
        """Returns whether the stage is finished."""
        if self._may_be_installed and not await self._settle_operation():
            return False
        if stage == "pre" and self._work.withdrawn and not self._hooks["pre"] and not self._is_on_record:
            # Post-delete hooks run only if the member has a record or an object, so it is made before all are pruned.
            return await self._advance("post", only_record=True)
        return await self._advance(stage)

    async def _settle_operation(self) -> bool:
        """Returns whether it is known by now if the install is really an upgrade."""
        ask = partial(upgrades_earlier_hub, self._context, self._work, self._store)
        try:
            upgrades = await self._session.in_thread(self._work, self._store.identity, ask)
        except KubeError as error:
            hook = next(iter(self.states.values())).resource
            self._stop("pre", Stopped(hook, failures.classify(error, self._store.identity, "v1")))
            return False
        if upgrades:
            self._choose_hooks(self._work.model_copy(update={"operation": "Upgrade"}))
        self._may_be_installed, self._stopped, self.due = False, None, NEVER
        return True

    async def _advance(self, stage: Stage, *, only_record: bool = False) -> bool:
        if stage in self._finished:
            return True
        if stage in self._running and time.monotonic() < self.due:
            return False
        if stage not in self._running:
            hooks = [each for each in self._hooks[stage] if not self._has_run(each, stage)]
            manifests = await asyncio.to_thread(self._session.hub.blobs, {each.digest or "" for each in hooks})
            arguments = self._context, self._operation, stage, hooks, manifests, self._store
            self._running[stage] = HookStage(*arguments, lambda: self._session.wanted())
        self.due = 0  # If this raises, the next pass tries again.
        advance = partial(self._running[stage].advance, only_record=only_record)
        stopped = await self._session.in_thread(self._work, self._store.identity, advance)
        if stopped:
            self._stop(stage, stopped)
            return False
        if not only_record:
            log.info(
                "The %s hooks are done.", event_of(self._operation, stage), extra={"placement": self._work.placement}
            )
            self._finished.add(stage)
        self._stopped, self.due, self._is_on_record = None, NEVER, True
        del self._running[stage]
        return True

    async def end(self) -> None:
        """The withdrawal is over."""
        if not self._ended:
            with contextlib.suppress(KubeError):
                await self._session.in_thread(self._work, self._store.identity, self._store.remove)
            self._ended = True

    def report(self) -> None:
        for state in self.states.values():
            hook = state.resource
            stages = [stage for stage in _STAGES if hook in self._hooks[stage]]
            done = [stage for stage in stages if stage in self._finished or self._has_run(hook, stage)]
            fingerprint = hook.fingerprint if self._ran_as_plain_object(hook) else self._fingerprint(done)
            state.known, applied = KnownObject(fingerprint=fingerprint), self._condition(hook, stages, done)
            health = Health(AVAILABLE) if applied.status == "True" else None
            state.result = ObjectResult(applied, state.known, health, gone="Released" if self._ended else None)
            self._reporter.unsent.add(state)

    def _condition(self, hook: WorkResource, stages: list[Stage], done: list[Stage]) -> ConditionReport:
        if self._may_be_installed:
            return self._stopped[1].condition if self._stopped and self._stopped[1].hook is hook else AWAITING
        if not stages:
            why = "The placement only reports differences."
            if self._work.strategy.type != "ReportDiff":
                why = f"It runs only at {', '.join(hook.hook or ())}."
            return ConditionReport(status="True", reason="HookNotRun", message=why)
        if self._stopped and self._stopped[0] in stages:
            stage, stopped = self._stopped
            if stopped.hook is hook:
                return stopped.condition
            if self._hooks[stage].index(hook) < self._hooks[stage].index(stopped.hook):
                done = [*done, stage]
        return _SUCCEEDED if set(done) == set(stages) else AWAITING

    def _stop(self, stage: Stage, stopped: Stopped) -> None:
        now, reason = time.monotonic(), reason_of(stopped.condition)
        at = stopped.hook.id, stopped.condition.reason
        if at != self._at:
            self._at, self._since, self._backoff = at, now, Backoff()
        waited, grace = now - self._since, _GRACE_SECONDS.get(reason, 0) if reason else 0
        if reason is Reason.KIND_NOT_SERVED and not any(
            r.kind == "CustomResourceDefinition" for r in self._work.resources
        ):
            grace = 0
        if reason is None or waited < grace:
            stopped = replace(stopped, condition=stopped.condition.model_copy(update={"reason": "HookRunning"}))
            self.due = now + (min(1, 0.05 + waited / 10) if waited < 600 else _LONGEST_POLL_SECONDS)
        else:
            self._backoff = self._backoff.after_failure(now, _LONGEST_RETRY_SECONDS)
            self.due = NEVER if reason.permanent else self._backoff.due
            if self._stopped != (stage, stopped):
                extra = {
                    "placement": self._work.placement,
                    "object": str(stopped.hook.identity),
                    "reason": reason.value,
                }
                # Its message may quote a value that only the hub knows to be secret.
                log.warning("%s: %s. See fleethub failures.", stopped.hook.identity, reason.value, extra=extra)
        self._stopped = stage, stopped

    def _has_run(self, hook: WorkResource, stage: Stage) -> bool:
        """Whether the hook has run at this stage, as far as the hub knows."""
        done = self._fingerprint([stage]), self._fingerprint(list(_STAGES))
        return hook.fingerprint in done or self._ran_as_plain_object(hook)

    def _ran_as_plain_object(self, hook: WorkResource) -> bool:
        # The hub forgets the UID when another cluster takes the member's place.
        return hook.fingerprint == f"{RAN_AS_PLAIN_OBJECT}:{run_of(self._work)}" and hook.uid is not None

    def _fingerprint(self, stages: list[Stage]) -> str | None:
        return f"{run_of(self._work)} {self._session.cluster.uid} {','.join(stages)}" if stages else None
