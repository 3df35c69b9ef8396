"""What a channel has yet to hear: causes that began, causes that cleared, and rollouts that need a person.

A channel remembers the causes that it was told of, so a cause makes one message however many members it reaches.
"""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import orjson
from sqlalchemy import Select, func, select, update

from fleet_api.models.operations import FailureGroup
from fleet_api.wording import count, some
from hub.features.failures.counts import failure_counts
from hub.features.failures.groups import list_groups
from hub.features.failures.instances import FailuresAmong
from hub.features.failures.repositories import repository_failures
from hub.principal import within
from hub.store import blobs
from hub.store.paging import Window
from hub.store.schema import AnnouncedCause, ChannelRow, EventRow, PlacementRow
from hub.store.transaction import Txn

CALL_SECONDS = 10
LOOK_SECONDS = 3
# A pod in a crash loop runs for a moment between crashes, and a new revision's failure takes a while to show.
CLEAR_AFTER_SECONDS = 60
_LONGEST_PAUSE_SECONDS, _STALE_SECONDS = 300, 24 * 3600
_ByCause = dict[str, frozenset[int]]
_EVENTS = {
    "RolledBack": "was rolled back",
    "RolloutHalted": "has halted",
    "AwaitingApproval": "awaits approval",
    "RemovalHeld": "has a removal to confirm",
}


@dataclass(frozen=True)
class Message:
    channel: ChannelRow
    url: str
    text: str
    cursor: int
    causes: Mapping[str, AnnouncedCause]
    """What the channel will have heard once this is delivered, as with `cursor`."""


def due(now: float) -> Select[int]:
    return select(ChannelRow.id).where(ChannelRow.due_at <= now)


def next_message(txn: Txn, id: int) -> Message | None:
    channel = txn.row(ChannelRow.query().where(ChannelRow.id == id).with_for_update())
    if channel is None or channel.due_at > txn.now:
        return None
    placements = txn.tuples(select(PlacementRow.id, PlacementRow.name, PlacementRow.labels))
    names, labels = {id: name for id, name, _ in placements}, {name: its for _, name, its in placements}

    def routed(name: str) -> bool:
        return within(channel.placements or None, name) and channel.selector.matches(labels.get(name) or {})

    failing, elsewhere = _failing(txn, lambda id: id in names and routed(names[id]))
    failing |= {each.group: frozenset() for each in repository_failures(txn) if routed(each.failure.placement)}
    causes = {
        cause: AnnouncedCause(known.title, None, tuple(sorted(failing[cause])))
        if cause in failing
        else replace(known, gone_at=known.gone_at or txn.now)
        for cause, known in channel.causes.items()
        # A placement whose labels took it out of the channel may be failing as before, so nothing has cleared.
        if cause in failing or elsewhere.get(cause, frozenset()).isdisjoint(known.placement_ids)
    }
    # Ids commit in order, so nothing up to this one can still turn up.
    newest = txn.scalar(select(func.max(EventRow.id))) or 0
    unsent = EventRow.id > channel.cursor, EventRow.type.in_(_EVENTS), EventRow.time > txn.now - _STALE_SECONDS
    events = txn.rows(EventRow.query().where(*unsent).order_by(EventRow.id))
    event = next((each for each in events if each.placement and routed(each.placement)), None)
    cursor = event.id - 1 if event else max(newest, channel.cursor)
    cleared = (
        cause for cause, each in causes.items() if each.gone_at and txn.now - each.gone_at >= CLEAR_AFTER_SECONDS
    )
    began = (
        group
        for cause in failing
        if cause not in causes
        for group in list_groups(txn, FailuresAmong(group=cause, placement_ids=failing[cause]), Window(1)).items
    )
    heard, heard_cursor, text = dict(causes), cursor, None
    if group := next(began, None):
        heard[group.id] = AnnouncedCause(f"{group.reason} in {_where(group)}", None, tuple(sorted(failing[group.id])))
        text = _began(group, channel.console_url)
    elif event:
        page = _link(f"{channel.console_url}/placements/{event.placement}", "Open it")
        text = f"*{event.placement} {_EVENTS[event.type]}.* {_escaped(event.message)}\n{page}"
        heard_cursor = event.id
    elif cause := next(cleared, None):
        text = f"*Cleared:* {_escaped(heard.pop(cause).title)}"
    due_at = txn.now if text else txn.now + LOOK_SECONDS
    txn.update(
        ChannelRow, {id: {ChannelRow.causes: _stored(causes), ChannelRow.cursor: cursor, ChannelRow.due_at: due_at}}
    )
    if text is None:
        return None
    return Message(channel, orjson.loads(blobs.read(txn, [channel.url])[channel.url]), text, heard_cursor, heard)


def settle(txn: Txn, message: Message, error: str | None, retry_after: float = 0) -> None:
    attempts = message.channel.attempts + 1 if error else 0
    backoff = min(2 ** min(attempts, 10), _LONGEST_PAUSE_SECONDS)
    pause = max(backoff, retry_after) if error else 0
    changes: dict[str, object] = {"error": error, "attempts": attempts, "due_at": txn.now + pause}
    changes |= {} if error else {"cursor": message.cursor, "causes": _stored(message.causes)}
    txn.execute(update(ChannelRow).where(ChannelRow.id == message.channel.id).values(changes))


def _failing(txn: Txn, is_own: Callable[[int], bool]) -> tuple[_ByCause, _ByCause]:
    """The channel's placements that have each cause, and the other placements that do."""
    own: _ByCause = {}
    others: _ByCause = {}
    for cause, id in sorted({(each.group, each.placement_id) for each in failure_counts(txn)}):
        found = own if is_own(id) else others
        found[cause] = found.get(cause, frozenset()) | {id}
    return own, others


def _stored(causes: Mapping[str, AnnouncedCause]) -> dict[str, object]:
    return {cause: vars(each) for cause, each in causes.items()}


def _where(group: FailureGroup) -> str:
    return some(group.placements, total=group.placement_count) or f"the repository {group.repository}"


def _began(group: FailureGroup, console_url: str) -> str:
    lines = [f"*{group.reason} in {_where(group)}*", group.message[:500]]
    if group.member_count:
        members = some(group.members, total=group.member_count)
        lines.append(f"So far on {count(group.member_count, 'member')}: {members}")
    if group.distinguished_by:
        lines.append(f"Only these have: {', '.join(group.distinguished_by)}")
    page = _link(f"{console_url}/failures?group={group.id}", "Open the failure")
    return "\n".join([*map(_escaped, lines), _escaped(group.remedy), page])


def _escaped(text: str) -> str:
    """Escapes text for Slack, which reads <!channel> and <address|words> as markup. A member can say anything."""
    return html.escape(text, quote=False)


def _link(url: str, label: str) -> str:
    return f"<{_escaped(url)}|{label}>"
