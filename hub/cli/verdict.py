"""Whether a submitted revision has arrived, has failed, or is still on its way, and what holds it up."""

from __future__ import annotations

from typing import Literal, NamedTuple

from fleet_api.models.placements import Placement, PlacementStatus
from fleet_api.reasons import Reason
from fleet_api.wording import count, some
from hub.cli import wording
from hub.cli.options import Goal


class Verdict(NamedTuple):
    outcome: Literal["Succeeded", "Failed", "Waiting"]
    message: str


def judge(submitted: Placement, current: Placement | None, goal: Goal) -> Verdict:
    """`submitted` is the reply to the change, and `current` the latest reply; None if the placement is gone."""
    name, generation = submitted.metadata.name, submitted.metadata.generation
    subject = f"Revision {submitted.status.revision} of {name}"
    if current is None or current.metadata.deletion_timestamp or _is_namesake(submitted, current):
        return Verdict("Failed", f"{name} was deleted before it was {goal}.")

    status = current.status
    if status.revision != submitted.status.revision:
        rollback = status.rollout.rollback
        if rollback and rollback.from_revision == submitted.status.revision:
            return Verdict(
                "Failed", f"{subject} was rolled back to revision {rollback.to_revision}.\n{rollback.reason}"
            )
        return Verdict("Failed", f"{subject} was superseded by revision {status.revision} before it was {goal}.")
    if any(condition.reason == Reason.TASK_FAILED for condition in status.conditions):
        return Verdict("Waiting", status.message)
    # Until the hub has seen this generation, the status is about the one before.
    if status.observed_generation < generation:
        return Verdict("Waiting", "Waiting for the hub to schedule it")

    selected = status.member_counts.selected
    if selected and all(_holds(status, condition, generation) for condition in ("Scheduled", goal.capitalize())):
        return Verdict("Succeeded", f"{subject} is {goal} on {count(selected, 'member')}.")
    if status.phase == "Unscheduled":
        return Verdict("Failed", f"{name} selects no member. {status.message}")
    if status.rollout.state == "Halted":
        return Verdict("Failed", f"{subject} is halted. {status.rollout.message}")
    if status.stuck:
        return Verdict("Failed", f"{subject} has failures that no retry can fix.")
    return Verdict("Waiting", _obstacle(name, status, goal))


def _is_namesake(submitted: Placement, current: Placement) -> bool:
    return current.metadata.creation_timestamp != submitted.metadata.creation_timestamp


def _holds(status: PlacementStatus, type: str, generation: int) -> bool:
    condition = status.condition(type)
    return condition is not None and condition.status == "True" and condition.observed_generation >= generation


def _schedule_message(status: PlacementStatus) -> str:
    scheduled = status.condition("Scheduled")
    return scheduled.message if scheduled else status.message


def _obstacle(name: str, status: PlacementStatus, goal: Goal) -> str:
    counts, rollout = status.member_counts, status.rollout
    done = counts.applied if goal == "applied" else counts.available
    tally = f"{done} of {count(counts.selected, 'member')} {goal}"
    if rollout.state == "Paused":
        return f"Waiting while the rollout is paused ({tally}). To go on: fleethub resume {name}"
    for stage in rollout.stages:
        if stage.state == "AwaitingApproval":
            return f"Waiting for approval of stage {stage.name} ({tally}): fleethub approve {name} {stage.name}"
        if stage.state == "Waiting" and stage.wait_until:
            return f"Waiting until {wording.moment(stage.wait_until)} in stage {stage.name} ({tally})"
    if counts.selected and done == counts.selected and not _holds(status, "Scheduled", 0):
        return f"Waiting for more members ({tally}). {_schedule_message(status)}"
    if counts.silent:
        silent = [binding.cluster_name for binding in status.members if binding.state == "Unknown"]
        return f"Waiting for word from {some(silent, total=counts.silent) or 'silent members'} ({tally})"
    if status.failed_placement_count:
        return f"Waiting for members and retries ({tally}, {count(status.failed_placement_count, 'failure')})"
    return f"Waiting for members ({tally})"
