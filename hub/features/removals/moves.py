"""The dropped objects that stay on members for another placement's sake, and what the status says of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from sqlalchemy import bindparam, func, select

from fleet_api.identity import Identity
from fleet_api.spec.placement import PlacementSpec
from fleet_api.wording import some
from hub.decisions.revisions.refs import canonical
from hub.decisions.rollout.moves import Cause, KeptObjects, kept_objects
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects, by_member, grouped
from hub.decisions.status.bindings import BindingStatus
from hub.decisions.status.removals import MoveState, RemovalState, removal_id
from hub.features.removals.expected_claims import Claims, PendingRemoval, expected_claims
from hub.features.removals.successors import Fleet, claimed_objects, losing_members
from hub.features.removals.under_way import placements_under_way
from hub.store.freezes import freezes_for
from hub.store.inventories import Inventory, render_is_ready
from hub.store.placements import load_spec
from hub.store.schema import ApprovalRow, PlacementRow
from hub.store.transaction import Txn

_OVERDUE_SECONDS = 300
# Any commit that also changes a chart's dependency makes a prune wait for a moment. That needs no event.
_BRIEF_WAIT_SECONDS = 15
_PLACEMENT = PlacementRow.query().where(PlacementRow.id == bindparam("id"))
_LAST_APPROVAL = select(func.max(ApprovalRow.approved_at)).where(ApprovalRow.placement_id == bindparam("id"))
_WAITS_FOR = {
    Cause.WANTED: "another placement, which is about to take over {objects}",
    Cause.VALUES_TO_GO: (
        "another placement, whose charts will take over {objects} once their values are deleted from this member. "
        "If those values are in this placement, apply it without them first"
    ),
    Cause.UNRENDERABLE: (
        "another placement, whose charts cannot be rendered for this member yet and may take over {objects}"
    ),
    Cause.VALUES_TO_COME: (
        "another placement, whose charts may take over {objects} with the new values that are on their way to this "
        "member. The placement that brings those may be paused, or wait for an approval"
    ),
    Cause.FORECAST_DUE: "a render of another placement's charts, to see whether they take over {objects}",
}


@dataclass
class Moves:
    """The dropped objects that stay until another placement has claimed them, or is known not to want them."""

    keys: dict[str, Keys] = field(default_factory=dict)
    """By member, as are the next two."""
    certain: dict[str, Keys] = field(default_factory=dict)
    """Those that a placement which has selected the member wants there."""
    causes: dict[str, str] = field(default_factory=dict)
    """What its status says that it waits for."""
    state: MoveState | None = None
    """What to store with the placement, if any other is under way."""
    under_way: int = 0
    """How many other placements were candidates."""
    claimed: KeysByMember | None = None
    """The dropped objects that another placement has claimed already, if they were read."""


def moving_objects(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    fleet: Fleet,
    bindings: Sequence[BindingStatus],
    ready: Container[str],
) -> Moves:
    """`ready` has the members whose agents can answer a lookup."""
    losing = {id: each for id, each in losing_members(fleet).items() if spec.strategy.queues or _may_lose_now(*each)}
    if not losing or placement.abandon or not (others := placements_under_way(txn, placement, losing)):
        return Moves()
    stored, holds = placement.removal or RemovalState(), _holds_digest(txn, placement, bindings)
    before = stored.moves or MoveState()
    is_new = before.holds_digest != holds if stored.moves else placement.observed_generation != placement.generation
    state = MoveState(holds_digest=holds, changed_at=txn.now if is_new else before.changed_at)
    asking_since = txn.now if is_new else before.asking_since or txn.now
    overdue = ready if txn.now > asking_since + _OVERDUE_SECONDS else ()
    removal = PendingRemoval(
        losing, state.changed_at, by_member(stored.waived), ready, overdue, by_member(before.in_question)
    )
    if not (expected := expected_claims(txn, others, removal)):
        return Moves(state=state)
    claimed = claimed_objects(txn, placement, fleet)
    moves, kept = Moves(state=state, under_way=len(others), claimed=claimed), dict[str, KeptObjects]()
    for member, claims in expected.items():
        if (objects := kept_objects((claim for _, claim in claims), claimed.get(member, NO_KEYS))).by_cause:
            kept[member], moves.keys[member], moves.certain[member] = objects, objects.keys, objects.certain
    in_question = {member: each.in_question for member, each in kept.items()}
    state.in_question = grouped(in_question)
    command = f"fleethub confirm {placement.name} --id {removal_id(state.in_question)}"
    for member, objects in sorted(kept.items()):
        moves.causes[member] = _describe_wait(objects, command)
        if min(objects.by_cause) is Cause.FORECAST_DUE:
            state.awaiting_forecasts.append(member)
    if any(claim.cause is Cause.FORECAST_DUE for member in kept if member in ready for _, claim in expected[member]):
        state.asking_since = asking_since
    state.logged_blocker = before.logged_blocker
    if state.in_question:
        state.blocked_since = before.blocked_since or txn.now
        if txn.now >= state.blocked_since + _BRIEF_WAIT_SECONDS:
            state.logged_blocker = _log_blocker(txn, expected, in_question, before.logged_blocker)
    return moves


def _describe_wait(objects: KeptObjects, command: str) -> str:
    def waits_for(cause: Cause) -> str:
        keys = objects.by_cause[cause]
        return _WAITS_FOR[cause].format(objects=some([str(Identity.parse(min(keys)))], total=len(keys)))

    first = min(objects.by_cause)
    if not (in_question := min(filter(lambda each: each.is_in_question, objects.by_cause), default=None)):
        return waits_for(first)
    if first is in_question:
        return f"{waits_for(first)}. To delete without waiting, run `{command}`"
    return f"{waits_for(first)}, and for {waits_for(in_question)}. To end that second wait, run `{command}`"


def _holds_digest(txn: Txn, placement: PlacementRow, bindings: Sequence[BindingStatus]) -> str:
    """Someone may edit a chart's values on a member, and then at once let a removal go on that was judged long ago."""
    freezes = sorted(each.name for each in freezes_for(txn, placement)[0])
    suspended = sorted((each.row.member, each.row.suspension.until) for each in bindings if each.row.suspension)
    gates = [txn.scalar(_LAST_APPROVAL, id=placement.id), [each.promoted for each in placement.rollout_state.every()]]
    return txn.digest_of(canonical([placement.generation, placement.paused, freezes, suspended, gates]))


def _log_blocker(
    txn: Txn, expected: Claims, in_question: KeysByMember, logged: tuple[int, int] | None
) -> tuple[int, int] | None:
    """Gives one of the blockers an event, and returns it. The status names none, since its reader may not see them."""
    blockers = defaultdict[int, dict[str, Cause]](dict)
    for member, keys in in_question.items():
        for id, claim in expected[member]:
            if claim.cause.is_in_question and claim.keys & keys:
                blockers[id].setdefault(member, claim.cause)
    id = logged[0] if logged and logged[0] in blockers else min(blockers)
    if (other := txn.row(_PLACEMENT, id=id)) is None or logged == (id, other.revision):
        return logged
    first, cause = min(blockers[id].items())
    members = [member for member, each in blockers[id].items() if each is cause]
    if cause is Cause.UNRENDERABLE:
        why = (
            "this one's charts cannot be rendered there yet. "
            f"`fleethub status {other.name}` or `fleethub render {other.name} --member {first}` shows the cause"
        )
    else:
        objects = some({each.title for each in load_spec(txn, other.spec).references})
        why = f"this one reads values there from {objects}, and a change to those has yet to arrive"
    message = f"Another placement waits to prune on {some(members)}, since {why}."
    txn.log("PruningBlocked", message, placement=other.name, member=members)
    return id, other.revision


def _may_lose_now(inventory: Inventory, objects: MemberObjects) -> bool:
    """A chart takes nothing from a member before it has been rendered for it."""
    return (
        not objects.is_forecast
        or render_is_ready(inventory.row)
        or bool(inventory.row.retained or inventory.row.yielded)
    )
