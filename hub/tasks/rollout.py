"""The second half of the placement task: one step of the rollout, saved as each binding's intent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, Literal

from sqlalchemy import select

from fleet_api.models.placements import Rollback
from fleet_api.spec.placement import PlacementSpec
from hub.rollout.plan import plan
from hub.rollout.restoring import Past, Restoring, trace
from hub.rollout.state import Copy, Plan, Rollout
from hub.services.placements.bindings import BINDINGS, Standing
from hub.services.placements.contents import contents_of, replica_shares
from hub.services.placements.decisions import stored_weights
from hub.services.placements.lookup import load_spec
from hub.services.placements.revisions import last_good
from hub.services.placements.views import list_approvals
from hub.store.schema import bindings, members, placements, revisions
from hub.store.transaction import Record, Txn


def next_step(
    txn: Txn,
    placement: Record,
    spec: PlacementSpec,
    revision: Record,
    standings: Sequence[Standing],
    removal_held: Container[str],
) -> tuple[Plan, dict[int, dict[str, Any]]]:
    """The plan, and the changes to bindings that carry it out."""
    waits = _unmet_dependencies(txn, spec, standings)
    labels, relabelled = _labels(txn, placement, spec, revision)
    rollback = Rollback.model_validate(revision.rollback) if revision.rollback else None
    given = list_approvals(txn, placement) if spec.strategy.stages else []
    divided = not placement.paused and any(each.row.weight is not None for each in standings)
    # A member that is about to take over replicas has yet to show that it can run them.
    resized: dict[int, dict[str, Any]] = defaultdict(dict)
    if divided and not all(each.selected or each.row.withdrawn for each in standings):
        _divide_replicas(txn, placement, standings, resized)
    step = plan(
        Rollout(
            name=placement.name,
            strategy=spec.strategy,
            revision=placement.revision,
            copies=[
                _copy(
                    each,
                    labels.get(each.row.id, {}),
                    waits_for=waits.get(each.row.member_id),
                    resized=each.row.id in resized,
                    relabelled_to=relabelled.get(each.row.id),
                    removal_held=each.row.member in removal_held,
                )
                for each in standings
                if not each.row.removing
            ],
            wanted=placement.wanted,
            fulfilled=placement.fulfilled,
            now=txn.now,
            paused=placement.paused,
            proven=revision.outcome == "Available",
            disruption_budget=spec.disruption_budget,
            approvals={(each.stage, each.when): each.approved_at.timestamp() for each in given},
            last_good=last_good(txn, placement) if placement.revision > 1 else None,
            restores=rollback.to_revision if rollback else None,
            restoring=_restoring(txn, placement) if rollback else Restoring(),
            memory=placement.rollout_memory,
            divided=divided,
        )
    )
    step.status.approvals, step.status.rollback = given, rollback

    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for row in (each.row for each in standings):
        if row.member in step.give:
            changes[row.id] |= {
                "revision": placement.revision,
                "given_at": txn.now,
                "withdrawn": False,
                "abandon": False,
                "labels": labels[row.id] if spec.overrides else None,
            }
        elif row.member in step.withdraw or (row.removing and not row.withdrawn and row.member not in removal_held):
            changes[row.id] |= {"withdrawn": True, "leaving": row.leaving or "Policy"}
        due = row.leaving is None and row.member not in step.give
        if (due and row.id in relabelled) != row.relabelled:
            changes[row.id]["relabelled"] = not row.relabelled
        waiting = due and (row.revision != placement.revision or row.id in relabelled)
        if (waits_for := waits.get(row.member_id) if waiting else None) != row.waits_for:
            changes[row.id]["waits_for"] = waits_for
    if divided:
        _divide_replicas(txn, placement, standings, changes)
    return step, changes


def _labels(
    txn: Txn, placement: Record, spec: PlacementSpec, revision: Record
) -> tuple[dict[int, dict[str, str]], dict[int, str]]:
    """By binding id: its member's labels, and for those that were relabelled since their render, `relabelled_to`."""
    if not (spec.strategy.stages or spec.overrides):
        return {}, {}
    query = select(*bindings.c["id", "revision", "withdrawn", "labels"], members.c.labels.label("current"))
    rows = txn.all(query.join_from(bindings, members).where(bindings.c.placement_id == placement.id))
    relabelled = {}
    for row in rows:
        if row.revision == revision.number and not row.withdrawn and row.labels not in (None, row.current):
            reader = contents_of(txn, revision).label_reader
            if (inputs := reader.inputs(row.current)) != reader.inputs(row.labels):
                relabelled[row.id] = inputs
    return {row.id: row.current for row in rows}, relabelled


def _restoring(txn: Txn, placement: Record) -> Restoring:
    columns = revisions.c.number, revisions.c.content, revisions.c.outcome == "Available"
    history = select(*columns).where(revisions.c.placement_id == placement.id).order_by(revisions.c.number)
    return trace([Past(*row) for row in txn.all(history)])


def _copy(
    standing: Standing,
    labels: dict[str, str],
    *,
    waits_for: str | None,
    resized: bool,
    relabelled_to: str | None,
    removal_held: bool,
) -> Copy:
    row = standing.row
    health: Literal["InFlight", "Failed", "Available", "Silent"]
    if standing.unknown_reason:
        health = "Silent"
    elif resized and standing.available:
        health = "InFlight"
    else:
        health = "Failed" if standing.state == "Failed" else "Available" if standing.available else "InFlight"
    failure = row.render_error.removeprefix(f"{row.member}: ") if standing.render_failed else row.note
    if health == "Silent":
        failure = standing.message if row.outage or standing.stalled else ""
    return Copy(
        member=row.member,
        labels=labels,
        selected=standing.selected,
        leaving=row.leaving,
        revision=row.revision,
        withdrawn=row.withdrawn,
        given_at=row.given_at,
        health=health,
        available_since=row.available_since if standing.available else None,
        untrackable=row.untrackable,
        failure=failure,
        waits_for=waits_for,
        relabelled_to=relabelled_to,
        removal_held=removal_held,
    )


def _unmet_dependencies(txn: Txn, spec: PlacementSpec, standings: Sequence[Standing]) -> dict[int, str]:
    """By member id, the first placement in dependsOn whose newest revision is not available there."""
    unmet: dict[int, str] = {}
    planned = placements.c.observed_generation == placements.c.generation, placements.c.deleted_at.is_(None)
    newest = BINDINGS.join(placements).where(*planned, bindings.c.revision == placements.c.revision)
    for name in spec.depends_on:
        needed = map(Standing.of, txn.all(newest.where(placements.c.name == name)))
        ready = {each.row.member_id for each in needed if each.available and each.selected and each.current}
        unmet = {each.row.member_id: name for each in standings if each.row.member_id not in ready} | unmet
    return unmet


def _divide_replicas(
    txn: Txn, placement: Record, standings: Sequence[Standing], changes: dict[int, dict[str, Any]]
) -> None:
    """Each member gets its part of the totals of the revision that it holds. One that is leaving keeps what it has.

    So does one whose revision divides in another way: the weights are the newest revision's, and roll out with it.
    """
    own = select(*revisions.c["number", "replicas", "options"]).where(revisions.c.placement_id == placement.id)
    scheme = load_spec(txn, placement.spec).replica_scheduling
    totals = {
        number: replicas
        for number, replicas, options in txn.all(own)
        if load_spec(txn, options).replica_scheduling == scheme
    }
    stored = dict(txn.all(select(bindings.c.id, bindings.c.replicas).where(bindings.c.placement_id == placement.id)))
    weights = stored_weights(standings)
    shares: dict[int, dict[str, dict[str, int]]] = {}
    for row in (each.row for each in standings if each.selected):
        number = changes.get(row.id, {}).get("revision", row.revision)
        if number not in totals or row.member not in weights:
            continue
        if number not in shares:
            shares[number] = replica_shares(totals[number], weights)
        if shares[number][row.member] != stored.get(row.id):
            changes[row.id]["replicas"] = shares[number][row.member]
