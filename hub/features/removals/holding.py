"""Holding removals: judging them before a step of the rollout, and keeping the held objects after it."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence, Set
from dataclasses import dataclass, field, replace

from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout import removals
from hub.decisions.rollout.releases import released, stage_names
from hub.decisions.rollout.removals import NO_KEYS, Keys, KeysByMember, MemberObjects
from hub.decisions.rollout.state import UNMATCHED
from hub.decisions.status.bindings import BindingStatus
from hub.decisions.status.removals import RemovalState, UnforeseenLosses, waiting_message
from hub.features.removals.moves import Moves, moving_objects
from hub.features.removals.successors import RECHECK_SECONDS, blocked_claims, claimed_objects
from hub.store.bindings import Transitions
from hub.store.inventories import Assignment, Inventory, inventories_of, present_outlook
from hub.store.placements import confirm_of
from hub.store.repositories import has_half_a_commit
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import PlacementRow
from hub.store.transaction import Txn

_SLOWEST_RECHECK_SECONDS = 30


@dataclass(frozen=True)
class JudgedRemovals:
    state: RemovalState
    held: KeysByMember
    fleet: Sequence[tuple[Inventory, MemberObjects]] = ()
    moves: Moves = field(default_factory=Moves)
    blocked: KeysByMember = field(default_factory=dict)
    """The dropped objects that another placement has claimed, with other content."""
    has_stages: bool = False
    recheck_seconds: float | None = None
    """How soon to look again at the placements that it waits for."""
    suspended: Container[str] = ()
    """The members that are sent no deletion yet, since other placements are to be asked when their suspension ends."""

    def waits_for(self, member: str) -> str | None:
        return None if member in self.held else self.moves.causes.get(member)

    def retain(
        self,
        transitions: Transitions,
        new_objects: KeysByMember,
        withdrawn: Container[str],
        *,
        paused: bool,
        closed: Container[str],
    ) -> RemovalState | None:
        """Has each member keep what is held or moving. Returns the state to store. `new_objects` were just assigned."""
        retains = False
        for inventory, objects in (pair for pair in self.fleet if pair[1].member not in withdrawn):
            row, in_revision = inventory.row, new_objects.get(objects.member, inventory.in_revision)
            held, waits = self.held.get(objects.member, NO_KEYS), paused or objects.member in closed
            keys = removals.retained(objects, in_revision, held, paused=waits or objects.member in self.suspended)
            keys |= self.moves.keys.get(objects.member, NO_KEYS) - in_revision
            if keys != Keys(row.retained or ()):
                transitions.retain(row, keys)
            before = Keys(row.yielded or ())
            yielded = NO_KEYS if waits else self._yielded(row, objects, in_revision) - held
            if yielded != before:
                is_awaited = not (yielded - before).isdisjoint(self.blocked.get(objects.member, ()))
                transitions.yield_objects(row, yielded, to_blocked_claim=is_awaited)
            retains |= bool(keys or yielded)
        state = self.state
        return state if state.waits or state.confirmed or state.moves or state.waived or retains else None

    def _yielded(self, row: Assignment, objects: MemberObjects, in_revision: Keys) -> Keys:
        """Another placement need not wait for this one's turn on the member, which may be waiting for that one."""
        before = Keys(row.yielded or ())
        keys = (
            before.union(self.moves.keys.get(objects.member, ()), self.blocked.get(objects.member, ()))
            & objects.dropped
        )
        # Moving an object must be no way round a stage's approval.
        return keys - in_revision if self.has_stages and row.deselected_by is None else keys


def judge_removals(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    bindings: Sequence[BindingStatus],
    assignments: Callable[[], Sequence[Assignment]],
    *,
    frozen: bool = False,
) -> JudgedRemovals:
    confirm = confirm_of(placement, spec)
    keeps_nothing = placement.removal is None and not frozen
    if keeps_nothing and not _may_lose_objects(placement, spec, bindings):
        return JudgedRemovals(RemovalState(), {})
    inventories, before = inventories_of(txn, placement, assignments()), placement.removal or RemovalState()
    fleet = present_outlook(placement, inventories, contents_of(txn, find_revision(txn, placement)))
    fleet = _with_stage_rollbacks(txn, placement, spec, inventories, fleet)
    pairs = list(zip(inventories, fleet, strict=True))
    ready = {each.row.member for each in bindings if each.presence.state == "Ready"}
    moves = moving_objects(txn, placement, spec, pairs, bindings, ready)
    blocked = blocked_claims(txn, placement, pairs)
    if confirm == "Never" and keeps_nothing and not (moves.state or blocked):
        return JudgedRemovals(RemovalState(), {})
    confirm = "Never" if placement.abandon else confirm
    drops = confirm in (None, "Large") and any(each.dropped for each in fleet)
    # What a chart drops may show only in a member's own render.
    is_new = placement.observed_generation != placement.generation or any(each.row.render_wanted for each in bindings)
    is_cut_short = placement.cut_short_at_revision == placement.revision and placement.deleted_at is None
    in_doubt = drops and (is_cut_short or has_half_a_commit(txn, placement, is_new=is_new))
    stored = placement.unforeseen_losses
    lost = stored.counts if stored and stored.revision == placement.revision else {}
    overdue = _overdue_prunes(inventories)
    has_lost = {it.member for it in fleet if it.member in lost and it.dropped <= overdue.get(it.member, NO_KEYS)}
    fleet = [replace(it, lost_count=lost[it.member]) if it.member in has_lost else it for it in fleet]
    judged = before.model_copy(update={"confirmed": [*before.confirmed, *removals.grouped(overdue)]})
    if (claimed := moves.claimed) is None:
        claimed = claimed_objects(txn, placement, pairs) if in_doubt or before.in_doubt else {}
    taken = {it.member: claimed.get(it.member, NO_KEYS) | moves.certain.get(it.member, NO_KEYS) for it in fleet}
    state = removals.decide(confirm, fleet, judged, in_doubt=in_doubt, taken_over=taken)
    state.moves = moves.state
    if moves.state and moves.state.in_question and not state.held:
        state.placed_count = sum(each.placed_count for each in fleet)
    if waived := removals.by_member(before.waived):
        state.waived = removals.grouped({it.member: it.dropped & waived.get(it.member, NO_KEYS) for it in fleet})
    if more := removals.unforeseen_losses(fleet, state):
        losses = UnforeseenLosses(revision=placement.revision, counts=lost | more)
        txn.update(PlacementRow, {placement.id: {PlacementRow.unforeseen_losses: losses}})
    if placement.deleted_at is not None and confirm != "Never":
        # Held objects can go without a confirmation, as when their members are removed. The history must not.
        state.holds_history = before.holds_history or bool(state.held and placement.repository)
    just_left = state.holds_history and placement.observed_generation != placement.generation
    if (state.held, state.waits) != (before.held, before.waits) or just_left:
        held = state.describe_held(placement.name)
        message = waiting_message(held) if held else "No removal waits for confirmation any more."
        txn.log("RemovalHeld" if held else "RemovalNoLongerHeld", message, placement=placement.name)
    has_stages = bool(spec.strategy.stages) and placement.deleted_at is None
    recheck = _recheck_seconds(moves, ready) if moves.keys else None
    suspended = {each.row.member for each in bindings if each.row.suspension} if moves.state else set()
    return JudgedRemovals(state, removals.by_member(state.held), pairs, moves, blocked, has_stages, recheck, suspended)


def _overdue_prunes(inventories: Sequence[Inventory]) -> KeysByMember:
    """The objects that stay only for another placement's sake. They have been judged, and add to no later removal."""
    rows = (each.row for each in inventories if each.row.retained and each.row.yielded)
    return {row.member: Keys(row.retained or ()) & Keys(row.yielded or ()) for row in rows}


def _recheck_seconds(moves: Moves, ready: Set[str]) -> float:
    """Where many placements are under way, each of them may be waiting for all the others."""
    slowed = RECHECK_SECONDS * max(1, moves.under_way / 10)
    return _SLOWEST_RECHECK_SECONDS if ready.isdisjoint(moves.keys) else min(slowed, _SLOWEST_RECHECK_SECONDS)


def _with_stage_rollbacks(
    txn: Txn, placement: PlacementRow, spec: PlacementSpec, inventories: Sequence[Inventory], fleet: list[MemberObjects]
) -> list[MemberObjects]:
    """A stage that has gone back by itself loses what that revision lacks, even if the latest revision has it."""
    state = placement.rollout_state
    restored = [(stage, each.revision) for each in state.every() for stage in each.only]
    own = {
        stage: number
        for stage, number in restored
        if stage in stage_names(spec.strategy) and released(state, stage) == number
    }
    if not own or placement.deleted_at is not None:
        return fleet
    contents = {stage: contents_of(txn, find_revision(txn, placement, number)) for stage, number in own.items()}

    def outlook(inventory: Inventory, objects: MemberObjects) -> MemberObjects:
        row, stage = inventory.row, spec.strategy.stage_of(inventory.row.member_labels)
        name = stage.name if stage else UNMATCHED
        stays = row.deselected_by is None and not row.removing
        return inventory.towards(contents[name]) if stays and name in contents else objects

    return list(map(outlook, inventories, fleet))


def _may_lose_objects(placement: PlacementRow, spec: PlacementSpec, bindings: Sequence[BindingStatus]) -> bool:
    """Whether any member may lose an object of its assigned revision. If not, none need be read."""
    assigned = [each.row for each in bindings if each.row.revision is not None and not each.row.withdrawn]
    if placement.deleted_at is not None or spec.reads_labels:
        return bool(assigned)
    return any(row.revision != placement.revision or row.deselected_by or row.removing for row in assigned)
