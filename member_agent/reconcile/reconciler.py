"""One work on this member: passes that apply what is due, step by step, then prune, then report."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from fleet_api.errors import FleethubError
from fleet_api.identity import Identity
from fleet_api.protocol import ConditionReport, Notice, Work
from fleet_api.reasons import Reason
from member_agent import metrics
from member_agent.apply import prune
from member_agent.apply.applier import apply_object
from member_agent.apply.failures import failed
from member_agent.apply.hook_record import Stage
from member_agent.apply.hook_stage import event_of
from member_agent.apply.ordering import is_unused_crd, phase_of
from member_agent.apply.recreate import check_pods
from member_agent.apply.result import ApplyContext, Interrupted, ObjectResult
from member_agent.cluster.api import KubeError
from member_agent.cluster.watch import Change
from member_agent.health.conditions import AVAILABLE
from member_agent.health.readiness import Health
from member_agent.reconcile import steps
from member_agent.reconcile.hooks import WorkHooks
from member_agent.reconcile.hub import ends_lease
from member_agent.reconcile.reporter import Reporter
from member_agent.reconcile.resource_state import NEVER, ResourceState, reason_of
from member_agent.reconcile.retries import Retries
from member_agent.reconcile.rolling import RollingWorkloads
from member_agent.reconcile.session import Session, wait_for

log = logging.getLogger(__name__)

# Half of a shared pool, so that one large work leaves room for the others.
_IN_FLIGHT = 12
_PROGRESS_SECONDS = 1
_POD_LISTS_A_SECOND = 10
# How long a CRD that was just written gets before a refusal of its resources is believed.
# A busy API server can take over 15 s to serve a large one.
_CRD_SECONDS = {Reason.KIND_NOT_SERVED.value: 45, Reason.INVALID_MANIFEST.value: 2}
# A large CRD takes the API server 0.1 s to send, just when it is busy getting ready to serve it.
_CRD_UNREAD_SECONDS = 5
_AWAITING_CRD = ConditionReport(
    status="False", reason="AwaitingCRD", message="It waits for the member to serve its new CRD."
)


class WorkReconciler:
    def __init__(self, session: Session, id: int, reconcilers: dict[int, WorkReconciler]) -> None:
        self._session, self._id, self._reconcilers = session, id, reconcilers
        self.work = session.works[id]
        """The version that the current pass acts on. The session may have a newer one."""
        self.resources: dict[int, ResourceState] = {}
        """Plain objects and tombstones."""
        self.blobs: dict[str, bytes] = {}
        """The manifests that are not applied yet. The others are fetched again if they are ever needed."""
        self.reporter = Reporter(session)
        self.hooks = WorkHooks(session, self.work, self._context(), self.reporter)
        self.retries = Retries(session.hub)
        """Of passes that failed as a whole."""
        self.session_changed = asyncio.Event()
        self._is_applying_new_work = self._awaits_crd = False
        self._by_identity: dict[Identity, list[ResourceState]] = {}
        self._due = self._reported_at = 0.0
        self._taken_in: Work | None = None
        self._rolling = RollingWorkloads()
        self._crd_written_at: dict[tuple[str, str, str], float] = {}
        self._wrote_namespace_or_crd = False

    def wake(self, *resources: ResourceState) -> None:
        """Ask for a pass at once, in which these resources are read again."""
        for state in resources:
            state.due = state.contest.repair_at
        self._due = 0
        self.session_changed.set()

    def is_installing(self, state: ResourceState, now: float) -> bool:
        """Whether to look at this resource now would only slow down the writes that are still to come."""
        is_new_crd = state.resource.kind == "CustomResourceDefinition" and now - state.since < _CRD_UNREAD_SECONDS
        return self._is_applying_new_work or (self._awaits_crd and is_new_crd)

    def take_changes(self, changes: Mapping[Identity, Change]) -> None:
        """Watch events, of any work's objects."""
        now = time.monotonic()
        for identity in changes.keys() & self._by_identity.keys():
            for state in self._by_identity[identity]:
                state.change = changes[identity]
                if state.is_settled(now):
                    state.weigh_change(self.work.strategy, self._session.busy_reads, now)
                    if state.due < self._due:
                        self._due = state.due
                        self.session_changed.set()

    async def run(self) -> None:
        session = self._session
        while not session.ended and (work := session.works.get(self._id)):
            self.session_changed.clear()
            pause = self._due - time.monotonic() if session.may_write else NEVER
            if pause > 0:
                await wait_for(self.session_changed, pause)
                continue
            self._due = NEVER
            self._is_applying_new_work = is_new = work is not self._taken_in
            async with session.pass_slots:
                due = await self._try_pass(work, is_new=is_new)
            self._is_applying_new_work = False
            # `wake` may have been called during the pass.
            self._due = min(self._due, due)
            self._wake_dependents()
            if self.reporter.finished:
                session.set_works({id: other for id, other in session.works.items() if id != self._id})
            if is_new:
                session.check_soon.set()
        del self._reconcilers[self._id]

    async def _try_pass(self, work: Work, *, is_new: bool) -> float:
        """Returns when the next pass is due."""
        try:
            if is_new:
                self._update(work)
            return await self._pass()
        except Interrupted:
            log.debug("The pass over %s was interrupted.", work.placement)
            if self._session.ended and self._session.lease.may_write:
                # So that the next agent does not run a Job again whose start the hub never heard of.
                self.reporter.retries.skip_pause()
                with contextlib.suppress(FleethubError):
                    await self.reporter.flush(work, complete=False)
        except FleethubError as error:
            log.debug("The pass over %s could not reach the hub: %s", work.placement, error)
            if not ends_lease(error):
                return await self.retries.failed(work, "The agent cannot fetch manifests from the hub", error)
            self._session.lease.revoke()
        except Exception as error:
            if not self.retries.backoff.failures:
                log.exception("The pass over %s failed.", work.placement)
            return await self.retries.failed(work, f"The agent met an unexpected {type(error).__name__}; see its log")
        return time.monotonic() + 1

    def _update(self, work: Work) -> None:
        earlier, resources = self.work, {}
        was_pruning = any(not state.resource.digest for state in self.resources.values())
        options = [(each.strategy, each.namespaced_only, each.abandon) for each in (earlier, work)]
        for resource in (each for each in work.resources if not (each.hook and each.digest)):
            if state := self.resources.get(resource.id):
                state.update(resource, options_changed=options[0] != options[1], retried=work.retry != earlier.retry)
            resources[resource.id] = state or ResourceState.of(resource)
        self._rolling.take_in(resources.values(), is_first=self._taken_in is None, was_pruning=was_pruning)
        self.work, self._taken_in, self.resources = work, work, resources
        self._by_identity = defaultdict(list)
        for state in (each for each in resources.values() if each.resource.digest):
            # The hub may have given a namespace to a kind that has none, and its events come without one.
            for identity in {state.identity, state.identity._replace(namespace="")}:
                self._by_identity[identity].append(state)
        self.hooks = WorkHooks(self._session, work, self._context(), self.reporter)
        self.reporter.unsent, self.reporter.owes_complete = set(resources.values()), True
        self.reporter.retries.skip_pause()

    async def _pass(self) -> float:
        # If the member does not answer, each resource is about to say so.
        with contextlib.suppress(KubeError):
            await asyncio.to_thread(self._session.cluster.is_same_cluster)
        self._session.permit(self.work)
        self._reported_at = time.monotonic()
        step, postponed = await self._advance()
        self._awaits_crd = any(state.shows(_AWAITING_CRD) for state in self.resources.values())
        self.hooks.report()
        self.reporter.owes_complete |= step != self.reporter.step
        self.reporter.step = step
        await self._check_pods()
        # If the hub shows why the last passes failed, only a report ends that.
        self.reporter.owes_complete |= self.retries.cause is not None
        self.retries.succeeded()
        await self.reporter.flush(self.work, complete=not postponed)
        self.resources = {id: state for id, state in self.resources.items() if not (state.sent and state.sent.gone)}
        if self._session.works.get(self._id) is self.work:
            unapplied = {state.resource.digest for state in self.resources.values() if not state.is_applied}
            self.blobs = {digest: blob for digest, blob in self.blobs.items() if digest in unapplied}
        times = (min(state.due, state.pods_due) for state in self.resources.values() if state not in postponed)
        backoff = self.reporter.retries.backoff
        return min(
            min(times, default=NEVER), self.hooks.due, backoff.due if backoff.failures and not postponed else NEVER
        )

    async def _advance(self) -> tuple[str | None, set[ResourceState]]:
        """Pre hooks, each step, pruning and post hooks. Returns the one that it is at, and what `_apply` postponed."""
        work, hooks = self.work, self.hooks
        wanted = [state for state in self.resources.values() if state.resource.digest]
        tombstones = [state for state in self.resources.values() if not state.resource.digest]
        for state in self._rolling.unread():
            state.due = 0
        first = steps.needed_by_hooks(wanted, hooks.pending("pre"))
        postponed = await self._apply(first)
        ready = all(state.is_applied for state in first) and await self._run_hooks("pre")
        at = None if ready else f"the {event_of(work, 'pre')} hooks"
        # While a hook has its name, a plain object would be repaired over it.
        lent = {hook.identity for hook in hooks.pending("pre")}
        lent_after = {hook.identity for hook in hooks.pending("post") if hooks.has_begun("post")}
        has_steps = work.ordered and work.strategy.type != "ReportDiff" and len({s.resource.step for s in wanted}) > 1
        is_awaited = has_steps and (tombstones or hooks.pending("post") or any(map(steps.is_changed, wanted)))
        for number, group in (steps.by_step(wanted) if has_steps else {0: wanted}).items():
            held = {s for s in group if at and (steps.is_changed(s) or s.identity in lent)}.difference(first)
            held.update(s for s in group if s.identity in lent_after)
            for state in group:
                if state in held and not state.shows(steps.AWAITING):
                    self._set_result(state, ObjectResult(steps.AWAITING, state.known))
                elif state in held:
                    state.due = NEVER
                elif is_awaited and state.result is None:
                    state.due = 0
            postponed |= await self._apply([state for state in group if state not in held])
            if has_steps and not at and not (postponed.isdisjoint(group) and all(map(steps.is_available, group))):
                at = f"step {number}"
        applied = not at and not postponed and all(state.is_applied for state in wanted)
        rolling = self._rolling.awaited() if applied else None
        await self._prune(tombstones, prune.deferred_until(rolling) if rolling else None if applied else prune.DEFERRED)
        left = [state for state in tombstones if not (state.result and state.result.gone)]
        # Helm does not wait for finalizers either, and a hook may be what removes them. Nor does it wait for
        # workloads, which may need a hook to become available.
        pruned = rolling or all(state.failure is Reason.DELETION_BLOCKED for state in left)
        if ready and ((applied and pruned) or hooks.has_begun("post")) and not await self._run_hooks("post"):
            at = f"the {event_of(work, 'post')} hooks"
        elif rolling and left:
            at = f"pruning, which waits until {rolling}"
        elif applied and left and work.ordered:
            at = "pruning"
        if work.withdrawn and not (at or left):
            await hooks.end()
        return at, postponed

    async def _run_hooks(self, stage: Stage) -> bool:
        names = {hook.identity for hook in self.hooks.pending(stage)}
        if finished := await self.hooks.run(stage):
            for state in (each for each in self.resources.values() if each.identity in names and each.resource.digest):
                # The hook has replaced or deleted it, which is no drift.
                state.known, state.due = replace(state.known, last_applied=None, fingerprint=None), 0
        return finished

    async def _apply(self, states: list[ResourceState]) -> set[ResourceState]:
        """Returns those that are due, but whose phase comes after that of a resource which waits for its CRD."""
        now = time.monotonic()
        due = [state for state in states if state.due <= now or state.shows(steps.AWAITING)]
        if missing := {state.resource.digest or "" for state in due if state.needs_manifest} - self.blobs.keys():
            self.blobs.update(await asyncio.to_thread(self._session.hub.blobs, missing))
        blobs = {state: self.blobs.get(state.resource.digest or "", b"") for state in due}
        kinds = {(state.identity.group, state.identity.kind) for state in due}
        order = {s: (phase_of(s.identity), is_unused_crd(s.identity, blobs[s], kinds)) for s in due}
        # The largest go first, so that none of them is left to run alone at the end of its phase.
        due.sort(key=lambda state: (order[state], -len(blobs[state])))
        for (phase, _), group in groupby(due, order.__getitem__):
            if any(state.shows(_AWAITING_CRD) and phase_of(state.identity) < phase for state in states):
                return {state for state in due if phase_of(state.identity) >= phase}
            await self._for_each(list(group), self._apply_one)
        return set()

    async def _apply_one(self, state: ResourceState) -> None:
        resource, known, marked = state.resource, state.known, self._session.cluster.marked
        assert resource.digest
        if resource.blocked_by and resource.from_crds:
            message = f"The copy of placement {resource.blocked_by} counts."
            shared = ConditionReport(status="True", reason="SharedCRD", message=message)
            self._set_result(state, ObjectResult(shared, replace(known, fingerprint=None), Health(AVAILABLE)))
            return
        if owner := resource.blocked_by:
            message = f"{state.identity} belongs to placement {owner}, which gives it other content."
            blocked = failed(Reason.OWNED_BY_OTHER_PLACEMENT, message, owner)
            self._set_result(state, ObjectResult(blocked, replace(known, fingerprint=None)))
            return
        is_new = not (known.uid or known.last_applied or state.version or state.identity in marked)
        arguments = self._context(resource.digest), state.identity, resource.version, resource.digest, known
        began = time.monotonic()
        result = await self._run(state, partial(apply_object, *arguments, probably_new=is_new, rerun=state.rerun))
        now = time.monotonic()
        waited = now - self._crd_written_at.get((resource.group, resource.version, resource.kind), -NEVER)
        if waited < _CRD_SECONDS.get(result.applied.reason, 0):
            self._set_result(state, replace(result, applied=_AWAITING_CRD))
            state.due = now + 0.05 + waited / 100
        else:
            self._set_result(state, result)
        state.checked_at = began
        state.weigh_change(self.work.strategy, self._session.busy_reads, now)
        if result.wrote:
            marked.add(state.identity)
            if self.work.ordered:
                self._session.check_soon.set()  # The next step waits for its health.
            self._crd_written_at |= dict.fromkeys(result.defines, now)
            self._wrote_namespace_or_crd |= phase_of(state.identity) == 0
            if result.overruled is not None and phase_of(state.identity) == 0:
                # What went with a deleted Namespace or CRD has been failing since, and backing off.
                waiting = (each for each in self.resources.values() if each.failure and not each.failure.permanent)
                self.wake(*(each for each in waiting if phase_of(each.identity) > 0))

    async def _prune(self, tombstones: list[ResourceState], deferred: ConditionReport | None) -> None:
        """`deferred` says what the deletions have to wait for, if anything."""
        for step in reversed(steps.by_step(tombstones).values()):
            step.sort(key=lambda state: -phase_of(state.identity))
            for _, members in groupby(step, lambda state: phase_of(state.identity)):
                group, now = list(members), time.monotonic()
                due = [state for state in group if state.due <= now or state.deferral not in (None, deferred)]
                await self._for_each(due, partial(self._prune_one, deferred))
                # Finalizers get a moment to run before the workloads that may be running them go too.
                if any(state.shows(prune.DELETING) for state in group):
                    deferred = deferred or prune.DEFERRED
            if not all(state.result and state.result.gone for state in step):
                deferred = deferred or prune.DEFERRED

    async def _prune_one(self, deferred: ConditionReport | None, state: ResourceState) -> None:
        session = self._session
        if state.resource.hook and not state.known.uid:
            # As in Helm, only its delete policy removes a hook's object. With a UID, it was placed as a plain object.
            self._set_result(state, prune.gone("Released", "it is a hook"))
            return
        pruner = prune.Pruner(
            self._context(),
            state.identity,
            state.resource.version,
            state.known,
            lambda: session.wanted(),  # Looked up late: another work may claim the object in the meantime.
            abandon=self.work.abandon,
            keep=state.resource.keep,
            from_helm=state.resource.from_helm,
            release=state.resource.release,
            deferred=deferred,
            waited_seconds=time.monotonic() - state.since if state.since else 0,
        )
        self._set_result(state, result := await self._run(state, pruner.run))
        if result.gone and state.identity not in session.wanted():
            session.cluster.marked.discard(state.identity)

    async def _check_pods(self) -> None:
        waiting, now = [state for state in self.resources.values() if state.pods_due != NEVER], time.monotonic()

        async def check(state: ResourceState) -> None:
            assert state.result and state.result.health and state.result.health.pods
            call = partial(check_pods, self._context(), state.result.health.pods, self.work.forced_rollback)
            with contextlib.suppress(KubeError):
                state.diagnosis, notice = await self._session.in_thread(self.work, state.identity, call)
                if notice:
                    self._add_notice(notice, {"placement": self.work.placement, "object": str(state.identity)})
            by_age = min((now - state.since) / 60, self._session.resync_seconds)
            state.pods_due = now + max(1, by_age, len(waiting) / _POD_LISTS_A_SECOND)
            self.reporter.unsent.add(state)

        await self._for_each([state for state in waiting if state.pods_due <= now], check)

    async def _for_each(self, states: list[ResourceState], step: Callable[[ResourceState], Awaitable[None]]) -> None:
        """After an error no step starts, but those in flight finish. Otherwise their writes would go unreported."""
        queue, errors = deque(states), list[Exception]()

        async def worker() -> None:
            try:
                while queue and not errors:
                    await step(queue.popleft())
            except Exception as error:
                errors.append(error)

        workers = {asyncio.create_task(worker()) for _ in states[:_IN_FLIGHT]}
        while workers:
            _, workers = await asyncio.wait(workers, timeout=_PROGRESS_SECONDS)
            if not errors and time.monotonic() - self._reported_at >= _PROGRESS_SECONDS:
                # If this report fails, the one at the end of the pass sends the same changes.
                with contextlib.suppress(FleethubError):
                    await self.reporter.flush(self.work, complete=False)
                self._reported_at = time.monotonic()
        if errors:
            raise errors[0]

    def _context(self, digest: str = "") -> ApplyContext:
        """For one object's thread, which fetches any other manifest that it needs by itself."""
        session, work, blob = self._session, self.work, self.blobs.get(digest)
        manifest = cache(lambda asked: blob if blob and asked == digest else session.hub.blobs([asked]).get(asked))
        permit, fence = partial(session.permit, work), session.lease.fence
        return ApplyContext(
            session.cluster, session.hub_id, work.strategy, work.namespaced_only, permit, fence, manifest
        )

    async def _run(self, state: ResourceState, call: Callable[[], ObjectResult]) -> ObjectResult:
        def timed() -> ObjectResult:
            with metrics.APPLY_SECONDS.time():
                return call()

        try:
            return await self._session.in_thread(self.work, state.identity, timed)
        except (Interrupted, FleethubError):
            raise
        except Exception as error:
            # One odd object must not stop the rest. The error's own text could quote a Secret.
            name, where = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            log.error("%s: unexpected %s", state.identity, name, extra={"traceback": where})
            message = f"{state.identity}: the agent met an unexpected {name}."
            return ObjectResult(failed(Reason.APPLY_FAILED, message, name), state.known)

    def _set_result(self, state: ResourceState, result: ObjectResult) -> None:
        earlier = state.result and state.result.applied
        was_contested = state.contest.pause
        state.set_result(result, time.monotonic())
        self.reporter.unsent.add(state)
        extra = {"placement": self.work.placement, "object": str(state.identity), "reason": result.applied.reason}
        if state.contest.pause and not was_contested:
            message = state.contest.condition(state.identity).message
            log.warning("%s", message, extra=extra | {"reason": Reason.CONTESTED.value})
        if result.notice:
            self._add_notice(result.notice, extra)
        elif reason_of(result.applied) and result.applied != earlier:
            # Its message, like a notice's, may quote a value that only the hub knows to be secret.
            log.warning("%s: %s. See fleethub failures.", state.identity, result.applied.reason, extra=extra)
        elif result.wrote or result.gone:
            level = logging.INFO if result.gone else logging.DEBUG
            log.log(level, "%s %s", result.gone or "Applied", state.identity, extra=extra)

    def _add_notice(self, notice: Notice, extra: dict[str, str]) -> None:
        self.reporter.notices.append(notice)
        metrics.NOTICES.labels(notice.type).inc()
        log.info("%s: %s. See fleethub events.", extra.get("object", self.work.placement), notice.type, extra=extra)

    def _wake_dependents(self) -> None:
        """Other works may have failed for lack of the Namespace or CRD that this pass wrote."""
        lacking = Reason.NAMESPACE_MISSING, Reason.KIND_NOT_SERVED
        for other in self._reconcilers.values() if self._wrote_namespace_or_crd else ():
            if other is not self and (failing := [s for s in other.resources.values() if s.failure in lacking]):
                other.wake(*failing)
        self._wrote_namespace_or_crd = False
