"""Holding delivery after a restore, and resuming it."""

from __future__ import annotations

from sqlalchemy import select, update

from fleet_api.models.operations import Delivery, MemberSurvey
from fleet_api.wording import count
from hub.services.access.caller import Caller
from hub.services.agents.work import ask_again
from hub.store.schema import hub_state, members, surveys
from hub.store.transaction import Txn


def get_delivery(txn: Txn) -> Delivery:
    state = txn.first(select(hub_state))
    found = []
    query = select(members.c.name, members.c.held, surveys).outerjoin_from(members, surveys)
    for row in txn.all(query.order_by(members.c.name)):
        held = state.paused or row.held
        if held or row.orphans:
            survey = {"surveyed_at": row.surveyed_at, "changes": held and row.changes, "orphans": row.orphans}
            known = {name: value for name, value in survey.items() if value}
            found.append(MemberSurvey(cluster_name=row.name, held=held, **known))
    return Delivery(epoch=state.epoch, paused=state.paused, members=found)


def start_epoch(txn: Txn, *, paused: str | None) -> None:
    """The clock makes the epoch newer than any that a lost database reached."""
    epoch = txn.scalar(select(hub_state.c.epoch).with_for_update())
    txn.execute(update(hub_state).values(epoch=max(epoch + 1, int(txn.now)), paused=paused))


def resume_delivery(txn: Txn, caller: Caller) -> Delivery:
    held = select(members.c.id).order_by(members.c.id).with_for_update(key_share=True)
    paused = txn.scalar(select(hub_state.c.paused).with_for_update())
    ids = txn.scalars(held if paused else held.where(members.c.held.is_not(None)))
    if paused or ids:
        start_epoch(txn, paused=None)
        txn.update(members, {id: {"held": None} for id in ids})
        for id in ids:
            ask_again(txn, id)
            txn.wake(id)
        txn.log("DeliveryResumed", f"Delivery to {count(len(ids), 'member')} resumed.", actor=caller.name)
    return get_delivery(txn)
