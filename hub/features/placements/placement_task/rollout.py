"""One step of the rollout: planning each revision that is under way, and turning the decisions into transitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from fleet_api.member_variables import with_name
from fleet_api.spec.placement import PlacementSpec
from hub.decisions.rollout.holds import ActiveFreeze, causes
from hub.decisions.rollout.promotion import Plans, plan_all
from hub.decisions.rollout.releases import under_way
from hub.decisions.rollout.removals import KeysByMember
from hub.decisions.status.bindings import BindingFacts, BindingStatus
from hub.features.placements.placement_task.dependencies import (
    DEPENDENTS_FIRST,
    members_with_leaving_dependents,
    unmet_dependencies,
)
from hub.features.placements.placement_task.renders import accept_renders, await_renders, keep_objects
from hub.features.placements.placement_task.restarts import restart_states
from hub.features.placements.placement_task.rollout_inputs import RolloutInputs
from hub.features.placements.placement_task.shares import (
    members_taking_over,
    members_with_new_totals,
    new_shares,
    resize,
)
from hub.features.placements.placement_task.suspensions import end_suspension, is_over
from hub.features.placements.rollback_scope import load_history
from hub.features.removals.holding import JudgedRemovals
from hub.store.bindings import Transitions
from hub.store.checks import lock_checks, save_checks
from hub.store.freezes import freezes_for
from hub.store.inventories import Assignment, has_new_capabilities
from hub.store.placements import list_approvals
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import PlacementRow, RevisionRow
from hub.store.transaction import Txn


def next_step(
    txn: Txn,
    placement: PlacementRow,
    spec: PlacementSpec,
    revision: RevisionRow,
    bindings: Sequence[BindingStatus],
    load_assignments: Callable[[], Sequence[Assignment]],
    removals: JudgedRemovals,
    transitions: Transitions,
    freezes: Sequence[ActiveFreeze],
    crashing_since: int | None,
) -> tuple[Plans, KeysByMember]:
    """Plan the next step and add it to `transitions`. Returns the plans, and the objects of each updated member."""
    strategy = spec.strategy
    history = load_history(txn, placement) if strategy.stages else []
    # A stage can be given a revision that divides replicas when no binding has a weight, since the latest does not.
    has_split = any(each.row.weight is not None for each in bindings) or any(each.divided for each in history)
    divided = has_split and not placement.paused
    assignments = {}
    may_close = bool(freezes or strategy.windows or any(stage.windows for stage in strategy.stages))
    rendering = any(each.row.render_wanted for each in bindings)
    if strategy.stages or spec.reads_labels or divided or may_close or rendering:
        assignments = {row.id: row for row in load_assignments()}
        # The last report of a withdrawal removes its binding without the placement's lock.
        bindings = [each for each in bindings if each.row.id in assignments]
    handing_over = divided and not all(each.selected or each.row.withdrawn for each in bindings)
    resizing = handing_over or (divided and may_close)
    resized = {row.id for row, _ in new_shares(txn, placement, spec, bindings, assignments, {})} if resizing else set()
    if any(row.revision == revision.number and has_new_capabilities(row) for row in assignments.values()):
        txn.enqueue("chart", [placement.id], urgent=False)

    moving = set(under_way(placement.rollout_state.for_revision(revision.number), strategy)) if history else set()
    earlier = [each.number for each in history if each.number in moving]
    leaving = (each.row for each in bindings if each.row.removing or not each.selected)
    copies = {row.member for row in leaving if row.revision and not row.withdrawn}
    has_checks = strategy.has_checks or placement.rollout.checks
    inputs = RolloutInputs(
        *(txn, placement, spec, revision, bindings, assignments),
        waits=unmet_dependencies(txn, spec, bindings),
        awaiting_dependents=members_with_leaving_dependents(txn, placement, copies),
        removal_held=removals.held,
        awaiting_successors=removals.moves.keys,
        resized=resized,
        handing_over=handing_over,
        may_close=may_close,
        divided=divided,
        checks=lock_checks(txn, placement, earlier) if has_checks else [],
        history=history,
        crashing_since=crashing_since,
        restarts=restart_states(txn, bindings),
    )
    # An allowance lets only the latest revision through a freeze.
    every_freeze = freezes_for(txn, None)[0] if history else []
    others = [inputs.rollout(find_revision(txn, placement, number), every_freeze) for number in earlier]
    allowed = [each for each in every_freeze if all(each.name != holding.name for holding in freezes)]
    plans = plan_all(replace(inputs.rollout(revision, freezes), allowed_freezes=allowed), others)
    step = plans.latest
    step.status.approvals = list_approvals(txn, placement) if strategy.stages else []
    step.status.rollback = revision.rollback
    by_revision = {**plans.earlier, revision.number: step}
    stopped = {number for number, each in by_revision.items() if each.failed}
    save_checks(txn, placement, inputs.checks, {number: each.checks for number, each in by_revision.items()}, stopped)

    objects = _assign(inputs, plans, transitions)
    shares = list(new_shares(txn, placement, spec, bindings, assignments, plans.assign)) if divided else []
    new_totals = frozenset(plans.assign)
    if shares and (step.schedules or any(each.row.suspension for each in bindings)):
        new_totals = members_with_new_totals(txn, placement, bindings, plans.assign)
    taking_over = members_taking_over(txn, revision, spec, bindings, assignments, step) if shares else set()
    kept = resize(transitions, step, bindings, assignments, shares, new_totals, taking_over)
    for row in (each.row for each in bindings):
        held_by = ", and ".join(causes(plans.held[row.member])) if row.member in plans.held else kept.get(row.member)
        held_by = held_by or step.not_resumed.get(row.member)
        held_by = held_by or (DEPENDENTS_FIRST if row.member in inputs.awaiting_dependents else None)
        held_by = held_by or removals.waits_for(row.member)
        if held_by != row.held_by:
            transitions.hold(row, held_by)
        if row.member in step.restart:
            transitions.restart(row)
        elif inputs.restarts.get(row.id) == "Ended":
            transitions.end_restart(row)
        # The rollout is not told of a member that is being removed.
        if row.member in step.resume or (row.removing and is_over(row, txn.now) and row.member not in step.held):
            end_suspension(txn, placement, row, transitions)
    return plans, objects


def _assign(inputs: RolloutInputs, plans: Plans, transitions: Transitions) -> KeysByMember:
    """Assigns revisions and withdraws copies. Returns the objects of each member for which they are new and known."""
    txn, placement, assignments, step = inputs.txn, inputs.placement, inputs.assignments, plans.latest
    revision_of = cache(partial(find_revision, txn, placement))
    staying = (
        row
        for row in assignments.values()
        if not (row.removing or row.member in plans.assign or row.member in step.withdraw)
    )
    objects = accept_renders(txn, placement, transitions, staying)

    def is_kept(row: BindingFacts) -> bool:
        member, is_suspended = row.member, row.suspension is not None and not is_over(row, txn.now)
        return (
            is_suspended or member in inputs.removal_held or member in step.held or member in inputs.awaiting_dependents
        )

    get_nothing, to_render = list[Assignment](), list[Assignment]()
    for row in (each.row for each in inputs.bindings):
        on_latest, relabelled = row.revision == placement.revision, bool(inputs.relabelled_to(row.id))
        if number := plans.assign.get(row.member):
            revision = inputs.latest if number == placement.revision else revision_of(number)
            contents, is_earlier = contents_of(txn, revision), revision is not inputs.latest
            # A rollback skips the gates, so it keeps the labels that passed them. New ones follow as a relabel.
            keeps_labels = bool(revision.rollback) and not on_latest and (relabelled or is_earlier)
            relabelled, on_latest, labels = relabelled and keeps_labels, not is_earlier, None
            if inputs.spec.reads_labels or is_earlier:
                own = assignments[row.id]
                labels = own.assigned_labels if keeps_labels and own.assigned_labels else own.member_labels
            transitions.assign(row, number, labels)
            if revision.charts and contents.charts:
                to_render += [assignments[row.id]] if assignments else []
            elif keys := contents.keys_for(with_name(labels or {}, row.member)):
                transitions.record_keys(row, None)
                objects[row.member] = keys.wanted
            else:
                get_nothing.append(assignments[row.id])
        elif row.member in step.withdraw or (row.removing and not (row.withdrawn or is_kept(row))):
            transitions.withdraw(row)
        relabelled &= on_latest and not row.deselected_by
        waits_for = inputs.waits.get(row.member_id) if not row.deselected_by and (relabelled or not on_latest) else None
        if row.awaits_dependencies and not (waits_for := inputs.waits.get(row.member_id)):
            transitions.deliver(row)
        if (waits_for, relabelled) != (row.waits_for, row.relabelled):
            transitions.wait(row, waits_for, relabelled=relabelled)
    if to_render:
        await_renders(txn, placement, transitions, to_render)
    keep_objects(txn, placement, transitions, get_nothing)
    return objects
