"""`--wait`: following a revision until it has arrived or cannot."""

from __future__ import annotations

import contextlib

from fleet_api.client import Client
from fleet_api.errors import FleethubError
from fleet_api.models.placements import Binding, Placement
from hub.cli import placement_view, wording
from hub.cli.options import Goal
from hub.cli.polling import TimedOutError, poll, unless_gone
from hub.cli.progress import Progress
from hub.cli.terminal import Styled, note, paragraphs, print_json, say
from hub.cli.verdict import Verdict, judge


def follow(client: Client, submitted: Placement, goal: Goal, timeout: float, *, as_json: bool) -> None:
    """Wait, and print how it ended. Raises FleethubError unless the revision reached the goal."""
    latest, verdict, timed_out = _watch(submitted, goal, timeout)
    if as_json:
        print_json(submitted.model_copy(update={"metadata": latest.metadata, "status": latest.status}))
    elif verdict.outcome == "Succeeded":
        say(Styled(verdict.message, "good"))
        if latest.status.held_removal:
            note(("A removal is held. Review it: ", wording.command(f"status {submitted.metadata.name}")))
    elif not timed_out or latest.status.failed_placement_count:
        # The verdict matters more than its details, which a hub that has just gone away cannot give.
        with contextlib.suppress(FleethubError):
            failures = placement_view.failures(client, latest)
            if details := paragraphs(failures, placement_view.next_steps(latest)):
                say("", *details, "")
    if timed_out:
        name = submitted.metadata.name
        raise FleethubError(f"{timed_out}. {verdict.message}\nThe hub carries on: fleethub status {name} --watch")
    if verdict.outcome == "Failed":
        raise FleethubError(verdict.message)


def _watch(submitted: Placement, goal: Goal, timeout: float) -> tuple[Placement, Verdict, TimedOutError | None]:
    latest, verdict = submitted, judge(submitted, submitted, goal)
    if verdict.outcome != "Waiting":
        return latest, verdict, None
    name = submitted.metadata.name
    try:
        with Progress() as progress:
            for reply in poll(unless_gone(lambda client: client.placement(name)), timeout=timeout, tell=progress.tell):
                latest, verdict = reply or latest, judge(submitted, reply, goal)
                ongoing = verdict.outcome == "Waiting"
                progress.show(_members(submitted, latest), verdict.message if ongoing else "")
                if not ongoing:
                    break
    except TimedOutError as error:
        return latest, verdict, error
    except KeyboardInterrupt:
        note("", f"Stopped waiting. The hub carries on: fleethub status {name} --watch")
        raise
    return latest, verdict, None


def _members(submitted: Placement, latest: Placement) -> list[Binding]:
    """How the members stand with the submitted revision. Being available on an older one is not progress."""
    status = latest.status
    if status.observed_generation < submitted.metadata.generation or status.revision != submitted.status.revision:
        return []
    return [
        each.model_copy(update={"state": "Waiting", "message": f"Still on revision {each.revision}."})
        if each.state in ("Applied", "Available") and each.revision != status.revision
        else each
        for each in status.members
    ]
