"""Reusing renders. Members with the same inputs share one, once two renders of those inputs have come out the same."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import func, select

from fleet_api.models.charts import ObjectQuery
from hub.features.charts.lookups import Lookups
from hub.store.charts import read_blob
from hub.store.schema import RenderRow
from hub.store.transaction import Txn

_QUERIES: TypeAdapter[list[ObjectQuery]] = TypeAdapter(list[ObjectQuery])


class Outcome(NamedTuple):
    """What one run of Helm gave, as the columns of a render. `output` is None after a failure."""

    lookups: str
    answers: str
    kept_generated: bool
    output: str | None
    sources: str | None
    error: str | None
    needs_newer_agent: bool = False


def encode_queries(queries: list[ObjectQuery]) -> bytes:
    return _QUERIES.dump_json(queries, exclude_none=True)


def decode_queries(content: bytes) -> list[ObjectQuery]:
    return _QUERIES.validate_json(content)


class SameInputs:
    """The outcomes so far of one set of inputs, each with the number of members that got it."""

    def __init__(self, outcomes: Counter[Outcome], queries: list[ObjectQuery]) -> None:
        self._outcomes, self._queries = outcomes, queries
        self._first_two, self._changing = threading.Lock(), threading.Lock()

    @classmethod
    def load(cls, txn: Txn, placement_id: int | None, inputs: str) -> SameInputs:
        """Failures are left out, so that a retry runs Helm again."""
        columns = RenderRow.lookups, RenderRow.answers, RenderRow.kept_generated, RenderRow.output, RenderRow.sources
        same = RenderRow.placement_id == placement_id, RenderRow.inputs == inputs, RenderRow.failure_reason.is_(None)
        counted = select(func.count(RenderRow.binding_id.distinct()), *columns).where(*same).group_by(*columns)
        outcomes = Counter({Outcome(*row[1:], None): row[0] for row in txn.tuples(counted)})
        commonest = [read_blob(txn, outcome.lookups) for outcome, _ in outcomes.most_common(1)]
        return cls(outcomes, decode_queries(commonest[0]) if commonest else [])

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Until two members have been rendered, the others wait: they may not have to be."""
        with self._first_two:
            if self._total() < 2:
                yield
                return
        yield

    def shared(self, lookups: Lookups) -> tuple[Outcome, list[ObjectQuery]] | None:
        """One that this member would get too. Asks it what the others looked up, which Helm would ask next anyway."""
        queries = self._queries
        answers = lookups.digest(queries)
        with self._changing:
            alike = {each: count for each, count in self._outcomes.items() if each.answers == answers}
        if len(alike) != 1:
            return None
        [(outcome, count)] = alike.items()
        return (outcome, queries) if outcome.error or (count > 1 and not outcome.kept_generated) else None

    def add(self, outcome: Outcome, queries: list[ObjectQuery]) -> None:
        with self._changing:
            self._outcomes[outcome] += 1
            self._queries = queries

    def _total(self) -> int:
        with self._changing:
            return self._outcomes.total()
