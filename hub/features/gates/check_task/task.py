"""The check task: one round of one check."""

from __future__ import annotations

from hub.features.gates.check_task import rounds
from hub.features.gates.check_task.calls import measure
from hub.store.claims import Claim
from hub.store.database import Database


def run_round(database: Database, claim: Claim) -> None:
    if round := database.read(rounds.load, claim.id):
        database.write(rounds.record, round, measure(round, claim.check))
