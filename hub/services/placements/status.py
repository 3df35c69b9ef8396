"""A placement's conditions and phase, from how it stands on each member."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from fleet_api.models.placements import MemberCounts, Phase, RolloutStatus, StatusSummary
from fleet_api.models.resources import Condition, Status
from fleet_api.reasons import Reason
from fleet_api.wording import count, some
from hub.services.placements.bindings import Standing
from hub.services.placements.removals import held_removal
from hub.store.transaction import Record

_TYPES = ("Scheduled", "RolloutStarted", "Overridden", "WorkSynchronized", "Applied", "Available")
_Verdict = tuple[Status, str, str]


def summarize(placement: Record, standings: Sequence[Standing], now: float) -> StatusSummary:
    selected = [each for each in standings if each.selected]
    updated = [each for each in selected if each.row.revision == placement.revision and each.current]
    counts = MemberCounts(
        selected=len(selected),
        updated=len(updated),
        applied=sum(each.applied for each in updated),
        available=sum(each.available for each in updated),
        failed=sum(each.failing for each in standings),
        silent=sum(each.presence != "Ready" for each in selected),
        leaving=len(standings) - len(selected),
    )
    planned = placement.observed_generation == placement.generation
    rollout = RolloutStatus.model_validate(placement.rollout if planned else {})
    phase, message = _phase(placement, standings, counts, rollout)
    held = held_removal(placement) if planned else None
    if held:
        message += f" Taking {held.message} waits for `fleethub confirm {placement.name}`."
    if placement.task_error:
        verdicts: list[_Verdict] = [("Unknown", Reason.TASK_FAILED, message)] * len(_TYPES)
    elif planned and placement.deleted_at is None:
        verdicts = list(_verdicts(placement, selected, updated, rollout))
    else:
        verdicts = [("Unknown", phase, message)] * len(_TYPES)
    before = {(each["type"], each["status"]): each for each in placement.summary.get("conditions", [])}
    moment = {"lastTransitionTime": datetime.fromtimestamp(now, UTC)}
    conditions = [
        Condition(
            type=type,
            status=status,
            reason=reason,
            message=text,
            observed_generation=placement.observed_generation,
            last_transition_time=before.get((type, status), moment)["lastTransitionTime"],
        )
        for type, (status, reason, text) in zip(_TYPES, verdicts, strict=True)
    ]
    return StatusSummary(
        revision=placement.revision,
        observed_generation=placement.observed_generation,
        phase=phase,
        message=message,
        conditions=conditions,
        member_counts=counts,
        failed_placement_count=sum(each.failure_count for each in standings),
        rollout=rollout,
        held_removal=held.model_copy(update={"groups": []}) if held else None,
        stuck=planned and _stuck(updated),
    )


def _stuck(updated: Sequence[Standing]) -> bool:
    hopeless = [each.render_failed or (each.fresh and each.row.stuck) for each in updated]
    settled = (done or each.applied or each.state == "Unknown" for each, done in zip(updated, hopeless, strict=True))
    return any(hopeless) and all(settled)


def _members(standings: Sequence[Standing]) -> str:
    return some((each.row.member for each in standings), 3)


def _first_cause(standings: Sequence[Standing]) -> str:
    first = min(standings, key=lambda each: each.row.member)
    return first.message if first.render_failed else f"{_members(standings)}: {first.message}"


def _phase(
    placement: Record, standings: Sequence[Standing], counts: MemberCounts, rollout: RolloutStatus
) -> tuple[Phase, str]:
    absent = [each for each in standings if each.presence != "Ready"]
    if placement.task_error:
        return "Failed", placement.task_error
    if placement.deleted_at is not None:
        message = f"Withdrawing from {count(len(standings), 'member')}."
        if absent:
            message += f" No word from {_members(absent)}; for one that is gone for good, run fleethub member remove."
        return "Deleting", message
    if placement.observed_generation != placement.generation:
        return "Pending", "Waiting for a worker to plan it."
    if not counts.selected:
        return "Unscheduled", f"{placement.schedule_message} {rollout.kept}".rstrip()
    if placement.paused:
        return "Paused", rollout.message if rollout.state == "Paused" else "Paused."
    if rollout.state == "Halted":
        return "Halted", rollout.message
    if failing := [each for each in standings if each.failing]:
        return "Failed", _first_cause(failing)
    if rollout.state == "AwaitingApproval":
        return "AwaitingApproval", rollout.message
    missing = "" if placement.fulfilled else f" {placement.schedule_message}"
    if counts.applied == counts.selected:
        phase: Phase = "Available" if counts.available == counts.selected else "Applied"
        reached = f"Revision {placement.revision} is {phase.lower()} on {count(counts.selected, 'member')}."
        return phase, f"{reached}{missing} {rollout.kept}".rstrip()
    if counts.silent and counts.applied + counts.silent >= counts.selected:
        return "Unknown", _first_cause([each for each in absent if each.selected])
    return "Progressing", rollout.message + missing


def _verdicts(
    placement: Record, selected: Sequence[Standing], updated: Sequence[Standing], rollout: RolloutStatus
) -> Iterator[_Verdict]:
    if placement.fulfilled:
        yield "True", "SchedulingPolicyFulfilled", placement.schedule_message
    else:
        yield "False", "SchedulingPolicyUnfulfilled", placement.schedule_message
    if not selected:
        for _ in _TYPES[1:]:
            yield "Unknown", "NoMemberSelected", placement.schedule_message
        return
    if len(updated) == len(selected):
        yield "True", "RolloutStarted", f"Every selected member has been given revision {placement.revision}."
    elif rollout.state == "Halted":
        yield "False", "RolloutHalted", rollout.message
    else:
        # Waiting for a turn, a timer or a person is no failure.
        yield "Unknown", rollout.state, rollout.message
    absent = [each for each in selected if each.unknown_reason]

    def verdict(done: int, failed: Sequence[Standing], good: str, bad: str) -> _Verdict:
        share = f"{done:,} of {count(len(selected), 'member')}."
        if failed:
            return "False", bad, _first_cause(failed)
        if done == len(selected):
            return "True", good, share
        if absent:
            return "Unknown", str(absent[0].unknown_reason), f"{share} {_first_cause(absent)}"
        return "Unknown", "Pending", share

    unrendered = [each for each in updated if each.render_failed]
    rendered = sum(each.row.intent == each.row.rendered_intent for each in updated)
    unapplied = [each for each in updated if each.apply_failed]
    unavailable = [each for each in updated if each.state == "Failed" and not each.stalled]
    yield verdict(rendered, unrendered, "Overridden", Reason.OVERRIDE_FAILED)
    yield verdict(sum(each.fresh for each in updated), unrendered, "WorkSynchronized", Reason.OVERRIDE_FAILED)
    yield verdict(sum(each.applied for each in updated), unapplied, "Applied", "NotApplied")
    yield verdict(sum(each.available for each in updated), unavailable, "Available", "NotAvailable")
