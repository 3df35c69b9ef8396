"""A placement's phase and conditions, from its status on each member."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from fleet_api.models.placements import MemberCounts, Phase, RolloutStatus, StatusSummary
from fleet_api.models.resources import Status
from fleet_api.reasons import Reason
from fleet_api.waiting import hold_lines
from fleet_api.wording import count, some
from hub.decisions.status.bindings import BindingStatus
from hub.decisions.status.members import condition
from hub.decisions.status.removals import RemovalState, in_question_message, waiting_message
from hub.decisions.status.suspensions import describe_suspensions

PHASES_BY_URGENCY = (
    *("Failed", "Halted", "Unscheduled", "Unknown", "Suspended", "AwaitingApproval", "Paused"),
    *("Deleting", "Progressing", "Pending", "Applied", "Available"),
)
_SUSPENSIONS_LISTED = 10
_CONDITION_TYPES = ("Scheduled", "RolloutStarted", "Overridden", "WorkSynchronized", "Applied", "Available")
_StatusReasonMessage = tuple[Status, str, str]


class StoredSummary(StatusSummary):
    """What `summarize` last gave the placement task. Lists show it, so as not to read every binding."""

    revision: int = 0
    alarmed: bool = False
    """A Failed event has been logged, and no Recovered since."""


class Progress(Protocol):
    """How far the placement task has got with a placement."""

    generation: int
    observed_generation: int
    deleted_at: float | None
    task_error: str | None


class PlacementFacts(Progress, Protocol):
    name: str
    revision: int
    paused: bool
    fulfilled: bool
    evicted: list[str] | None
    schedule_message: str
    repository: str | None
    awaits_change_until: float | None
    awaits_forecasts: bool
    removal: RemovalState | None
    rollout: RolloutStatus
    summary: StoredSummary


def overriding_phase(placement: Progress) -> Phase | None:
    """The phase whatever the members say. While there is one, a stored summary may be out of date."""
    if placement.task_error:
        return "Failed"
    if placement.deleted_at is not None:
        return "Deleting"
    return "Pending" if placement.observed_generation != placement.generation else None


def summarize(placement: PlacementFacts, bindings: Sequence[BindingStatus], now: float) -> StatusSummary:
    planned = placement.observed_generation == placement.generation
    rollout = placement.rollout if planned else RolloutStatus()
    selected = [each for each in bindings if each.selected]
    not_joined = _not_awaited(selected, rollout)
    awaited = [each for each in selected if each.row.member not in not_joined]
    updated = [each for each in awaited if each.has(placement.revision)]
    pruning = _about_to_prune(placement, bindings)
    done = [each for each in updated if each.row.member not in pruning]
    counts = MemberCounts(
        selected=len(selected),
        updated=len(updated),
        applied=sum(each.applied for each in done),
        available=sum(each.available for each in done),
        failed=sum(each.failing for each in bindings),
        silent=sum(each.presence.state != "Ready" and not each.row.suspension for each in awaited),
        suspended=sum(each.row.suspension is not None for each in selected),
        leaving=len(bindings) - len(selected),
        not_joined=len(not_joined),
    )
    phase, message = _phase(placement, bindings, counts, rollout, not_joined, list(pruning.values()))
    message += "".join(f" {line}" for line in hold_lines(rollout.holds) if line not in message)
    suspended = (each.row.suspension.view(each.row.member) for each in bindings if each.row.suspension)
    suspensions = sorted(suspended, key=lambda each: each.cluster_name)
    for line in filter(None, (describe_suspensions(suspensions), rollout.restart.message if rollout.restart else None)):
        message = message if line in message else f"{message.rstrip('.')}. {line}"
    held = placement.removal.describe_held(placement.name) if planned and placement.removal else None
    message += f" {waiting_message(held)}" if held else ""
    if planned and placement.removal and placement.removal.moves and (kept := placement.removal.moves.in_question):
        message += f" {in_question_message(kept)}"
    unknown: _StatusReasonMessage = "Unknown", Reason.TASK_FAILED if placement.task_error else phase, message
    found = [unknown] * 6 if overriding_phase(placement) else _conditions(placement, awaited, updated, counts, rollout)
    since = {(each.type, each.status): each.last_transition_time.timestamp() for each in placement.summary.conditions}
    return StatusSummary(
        revision=placement.revision,
        observed_generation=placement.observed_generation,
        phase=phase,
        message=message,
        conditions=[
            condition(type, status, reason, text, placement.observed_generation, since.get((type, status), now))
            for type, (status, reason, text) in zip(_CONDITION_TYPES, found, strict=True)
        ],
        member_counts=counts,
        failed_placement_count=sum(each.failure_count for each in bindings),
        rollout=rollout,
        held_removal=held,
        suspensions=suspensions[:_SUSPENSIONS_LISTED],
        stuck=planned and _stuck(updated),
    )


def _not_awaited(selected: Sequence[BindingStatus], rollout: RolloutStatus) -> set[str]:
    """The members that have never joined, unless that leaves the placement or a stage with nobody to run it."""
    absent = [each for each in selected if each.presence.state == "NotJoined"]
    if len(absent) == len(selected) or rollout.unjoined_stage:
        return set()
    return {each.row.member for each in absent if not each.failing}


def _stuck(updated: Sequence[BindingStatus]) -> bool:
    """Whether some member has failed for good, and no other is still working on the revision."""
    others = [each for each in updated if not (each.build_failed or (each.reported and each.row.stuck))]
    return len(others) < len(updated) and all(each.applied or each.state in ("Unknown", "Suspended") for each in others)


def _members(bindings: Sequence[BindingStatus]) -> str:
    return some((each.row.member for each in bindings), 3)


def _first_cause(bindings: Sequence[BindingStatus]) -> str:
    """The first member's message, with the members that have that very one. The others are only named."""
    first = min(bindings, key=lambda each: each.row.member)
    if first.build_failed or first.row.suspension:
        cause, others = first.message, [each for each in bindings if each is not first]
    else:
        alike = [each for each in bindings if each.message == first.message]
        cause = f"{_members(alike)}: {first.message}"
        others = [each for each in bindings if each.message != first.message]
    return f"{cause.rstrip('.')}. See also {_members(others)}." if others else cause


def _about_to_prune(placement: PlacementFacts, bindings: Sequence[BindingStatus]) -> dict[str, BindingStatus]:
    """Those whose dropped objects stay only until the hub has rendered other charts. `--wait` must not end before."""
    moves = placement.removal.moves if placement.removal else None
    members = set(moves.awaiting_forecasts if moves else ())
    return {each.row.member: each for each in bindings if each.row.member in members and each.presence.state == "Ready"}


def _phase(
    placement: PlacementFacts,
    bindings: Sequence[BindingStatus],
    counts: MemberCounts,
    rollout: RolloutStatus,
    not_joined: set[str],
    pruning: Sequence[BindingStatus],
) -> tuple[Phase, str]:
    absent = [each for each in bindings if each.presence.reason and not each.row.suspension]
    if overriding := overriding_phase(placement):
        held = placement.removal and placement.removal.waits
        keep = "put it back in the repository" if placement.repository else "apply it again"
        deleting = f"To keep it, {keep}." if held else f"Withdrawing from {count(len(bindings), 'member')}."
        if absent:
            deleting += f" No word from {_members(absent)}; for one that is gone for good, run fleethub member remove."
        awaited = "the rest of its commit to be read" if placement.awaits_change_until else "a worker to plan it"
        if placement.awaits_change_until and not placement.repository:
            awaited = "`fleethub sync` to end. If that was stopped, run it again"
        if placement.awaits_forecasts:
            awaited = "its charts to be rendered for the members that have objects from another hub, to find its copy"
        message = deleting if overriding == "Deleting" else f"Waiting for {awaited}."
        return overriding, placement.task_error or message
    if not counts.selected:
        return "Unscheduled", f"{placement.schedule_message} {rollout.kept}".rstrip()
    if placement.paused:
        return "Paused", rollout.message if rollout.state == "Paused" else "Paused."
    if rollout.state == "Halted":
        return "Halted", rollout.message
    if failing := [each for each in bindings if each.failing]:
        return "Failed", _first_cause(failing)
    if rollout.state == "AwaitingApproval":
        return "AwaitingApproval", rollout.message
    missing = "" if placement.fulfilled and not placement.evicted else f" {placement.schedule_message}"
    if counts.applied == counts.awaited and not rollout.awaits_checks:
        phase: Phase = "Available" if counts.available == counts.awaited else "Applied"
        reached = f"Revision {placement.revision} is {phase.lower()} on {count(counts.awaited, 'member')}."
        reached += f" Not joined yet: {some(not_joined, 3)}." if not_joined else ""
        return phase, f"{reached}{missing} {rollout.kept}".rstrip()
    if counts.silent and counts.applied + counts.silent + counts.suspended >= counts.awaited:
        return "Unknown", _first_cause([each for each in absent if each.selected and each.row.member not in not_joined])
    others_are_done = counts.applied + counts.suspended == counts.awaited and not rollout.awaits_checks
    if counts.suspended and (others_are_done or rollout.suspended_stage):
        return "Suspended", rollout.message + missing
    if rollout.state == "Complete" and pruning:
        return "Progressing", _first_cause(pruning) + missing
    return "Progressing", rollout.message + missing


def _conditions(
    placement: PlacementFacts,
    selected: Sequence[BindingStatus],
    updated: Sequence[BindingStatus],
    counts: MemberCounts,
    rollout: RolloutStatus,
) -> Iterator[_StatusReasonMessage]:
    """The placement's conditions, in the order of `_CONDITION_TYPES`."""
    if placement.fulfilled:
        yield "True", "SchedulingPolicyFulfilled", placement.schedule_message
    else:
        yield "False", "SchedulingPolicyUnfulfilled", placement.schedule_message
    if not selected:
        for _ in _CONDITION_TYPES[1:]:
            yield "Unknown", "NoMemberSelected", placement.schedule_message
        return
    if len(updated) == len(selected):
        yield "True", "RolloutStarted", f"Every selected member has been given revision {placement.revision}."
    elif rollout.state == "Halted":
        yield "False", "RolloutHalted", rollout.message
    else:
        # Waiting for a turn, a timer or a person is no failure.
        yield "Unknown", rollout.state, rollout.message
    unseen = [each for each in selected if each.unknown_reason]

    def across_members(done: int, failed: Sequence[BindingStatus], good: str, bad: str) -> _StatusReasonMessage:
        share = f"{done:,} of {count(len(selected), 'member')}."
        if failed:
            return "False", bad, _first_cause(failed)
        if done == len(selected):
            return "True", good, share
        if unseen:
            return "Unknown", str(unseen[0].unknown_reason), f"{share} {_first_cause(unseen)}"
        return "Unknown", "Pending", share

    unbuilt = [each for each in updated if each.build_failed]
    why = unbuilt[0].build_failure_reason if unbuilt else Reason.OVERRIDE_FAILED
    built = sum(each.row.desired_version == each.row.built_version for each in updated)
    unapplied = [each for each in updated if each.apply_failed]
    unavailable = [each for each in updated if each.state == "Failed" and not each.stalled]
    yield across_members(built, unbuilt, "Overridden", why)
    yield across_members(sum(each.reported for each in updated), unbuilt, "WorkSynchronized", why)
    yield across_members(counts.applied, unapplied, "Applied", "NotApplied")
    yield across_members(counts.available, unavailable, "Available", "NotAvailable")
