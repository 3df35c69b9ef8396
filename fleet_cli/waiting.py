"""`--wait` and `--watch`: polling the hub, through its restarts, until a revision has arrived or cannot."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from fleet_api.client import Client
from fleet_api.errors import ApiError, FleethubError, HubUnreachableError
from fleet_api.models.placements import Binding, Placement
from fleet_api.waiting import Goal, WaitResult, check_wait
from fleet_cli.arguments.options import connect
from fleet_cli.terminal import Line, Styled, note, paragraphs, print_reply, remark, say
from fleet_cli.views import wording
from fleet_cli.views.placement import failure_lines, next_steps
from fleet_cli.views.progress import ProgressDisplay

_Reply = TypeVar("_Reply")
_SHORTEST_PAUSE = 0.025
_LONGEST_PAUSE = 1.0
# The pause grows with the time waited, so that noticing late adds a small share to any wait, short or long.
_PAUSE_SHARE = 0.02
# And with the time that an answer takes, so that watching a large placement does not slow its delivery.
_PAUSE_PER_ANSWER, _LONGEST_PAUSE_AFTER_SLOW_ANSWER = 3, 3.0
_REQUEST_TIMEOUT = 30
# The hub watches a small placement itself at first, which costs less than asking often and notices the end sooner.
_HUB_WATCHES_MEMBERS, _HUB_WATCHES_SECONDS = 50, 30


def follow(client: Client, submitted: Placement, goal: Goal, timeout: float, *, output: str) -> None:
    """Wait, and print how it ended. Raises FleethubError unless the revision reached the goal."""
    latest, result, timed_out = _watch(submitted, goal, timeout)
    if output != "table":
        print_reply(submitted.model_copy(update={"metadata": latest.metadata, "status": latest.status}), output)
    elif result.state == "Succeeded":
        say(Styled(result.message, "good"))
        if latest.status.held_removal:
            note(("A removal is held. Review it: ", wording.command(f"status {submitted.metadata.name}")))
    elif not timed_out or latest.status.failed_placement_count:
        # If the hub has just gone away, that error must not hide how the wait ended.
        with contextlib.suppress(FleethubError):
            failures = failure_lines(client, latest)
            if details := paragraphs(failures, next_steps(latest)):
                say("", *details, "")
    if timed_out:
        name = submitted.metadata.name
        raise FleethubError(f"{timed_out}. {result.message}\nThe hub carries on: fleethub status {name} --watch")
    if result.state == "Failed":
        raise FleethubError(result.message)


def _watch(submitted: Placement, goal: Goal, timeout: float) -> tuple[Placement, WaitResult, TimedOutError | None]:
    latest, result = submitted, check_wait(submitted, submitted, goal)
    if result.state != "Waiting":
        return latest, result, None
    name, started = submitted.metadata.name, time.monotonic()

    def hub_waits() -> bool:
        small = latest.status.member_counts.selected <= _HUB_WATCHES_MEMBERS
        return small and time.monotonic() - started < _HUB_WATCHES_SECONDS

    def ask(client: Client) -> Placement:
        return client.await_placement(name, goal) if hub_waits() else client.placement(name)

    try:
        with contextlib.closing(ProgressDisplay()) as progress:
            for reply in poll(unless_gone(ask), timeout=timeout, tell=progress.tell, hub_waits=hub_waits):
                latest, result = reply or latest, check_wait(submitted, reply, goal)
                ongoing = result.state == "Waiting"
                progress.show(_members(submitted, latest), result.message if ongoing else "")
                if not ongoing:
                    break
    except TimedOutError as error:
        return latest, result, error
    except KeyboardInterrupt:
        note("", f"Stopped waiting. The hub carries on: fleethub status {name} --watch")
        raise
    return latest, result, None


def _members(submitted: Placement, latest: Placement) -> list[Binding]:
    """The bindings to show. One that is available on an older revision shows as Waiting, not as finished."""
    status = latest.status
    if status.observed_generation < submitted.metadata.generation or status.revision != submitted.status.revision:
        return []
    return [
        each.model_copy(update={"state": "Waiting", "message": f"Still on revision {each.revision}."})
        if each.state in ("Applied", "Available") and each.revision != status.revision
        else each
        for each in status.members
    ]


class TimedOutError(FleethubError):
    """The time ran out. The message says so, and the caller adds what was still awaited."""


def next_pause(waited: float, answer_took: float) -> float:
    for_large = min(answer_took * _PAUSE_PER_ANSWER, _LONGEST_PAUSE_AFTER_SLOW_ANSWER)
    return max(_SHORTEST_PAUSE, min(waited * _PAUSE_SHARE, _LONGEST_PAUSE), for_large)


def poll(
    ask: Callable[[Client], _Reply],
    *,
    timeout: float = 0,
    shortest_pause: float = 0,
    tell: Callable[[Line], None] = note,
    hub_waits: Callable[[], bool] = lambda: False,
) -> Iterator[_Reply]:
    """Yield reply after reply, each after a pause. With a timeout above 0, it ends in TimedOutError.

    While `hub_waits`, the time of an answer counts towards the pause.
    """
    started, took = time.monotonic(), 0.0
    deadline = started + (timeout or math.inf)
    outage: FleethubError | None = None
    with connect(timeout=min(_REQUEST_TIMEOUT, max(timeout or math.inf, 2))) as client:
        while (now := time.monotonic()) < deadline:
            pause = next_pause(now - started, 0) - took if hub_waits() else next_pause(now - started, took)
            time.sleep(min(_LONGEST_PAUSE if outage else max(shortest_pause, pause), deadline - now))
            asked = time.monotonic()
            try:
                reply = ask(client)
            except (HubUnreachableError, ApiError) as error:
                if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                    raise
                if outage is None:
                    tell(f"{str(error).rstrip('.')}. Trying again.")
                outage = error
                continue
            if outage:
                tell("The hub is back.")
            outage, took = None, time.monotonic() - asked
            yield reply
    raise TimedOutError(f"Timed out after {timeout:g}s" + (", with no answer from the hub" if outage else ""))


def unless_gone(ask: Callable[[Client], _Reply]) -> Callable[[Client], _Reply | None]:
    """The same question, answered with None when the hub has no such thing."""

    def tolerant(client: Client) -> _Reply | None:
        try:
            return ask(client)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    return tolerant


def follow_all(submitted: Iterable[Placement], goal: Goal, deadline: float, output: str) -> list[str]:
    """Wait for one after the other, until `deadline` on the monotonic clock. Returns why any did not reach the goal."""
    problems = []
    for each in submitted:
        # After the deadline, each still gets one look.
        _, result, timed_out = _watch(each, goal, max(deadline - time.monotonic(), _SHORTEST_PAUSE))
        if result.state == "Succeeded":
            remark(output, Styled(result.message, "good"))
        else:
            problems.append(f"Timed out on {each.metadata.name}. {result.message}" if timed_out else result.message)
    return problems


def deadline_after(timeout: float) -> float:
    return time.monotonic() + (timeout or math.inf)
