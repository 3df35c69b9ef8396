"""Running Helm for a member only if its outcome is not known already.

The rule: an outcome is reused if Helm would get the same inputs again, the chart's lookups still find the same, and
the outcome is either this member's own or one that all other members with those inputs and lookups got, two of them at
least. One other member is not enough, because only a second run shows that the chart generates no value, such as a
password, that must not be shared.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import orjson
from pydantic import TypeAdapter
from sqlalchemy import func, select

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.models.charts import LookupReply, ObjectQuery
from hub.decisions.revisions.charts import ObjectSources
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.variables import ObjectData
from hub.features.charts.generated_values import EarlierRender, render_keeping_generated
from hub.features.charts.helm.stub import NOT_FOUND
from hub.features.charts.lookups import Lookups
from hub.features.charts.members import Member, MemberFacts
from hub.features.charts.revision import ChartRevision, HelmInputs
from hub.features.charts.stored_lookups import encode_found
from hub.store import blobs
from hub.store.charts import encode_with_sets, read_blob
from hub.store.database import Database
from hub.store.schema import RenderRow
from hub.store.transaction import Txn

_QUERIES: TypeAdapter[list[ObjectQuery]] = TypeAdapter(list[ObjectQuery])
# A chart can read the clock, as for a certificate's dates. So a member whose turn comes later is rendered then.
_TRIAL_SECONDS = 60


class Outcome(NamedTuple):
    """What a run of Helm produced, as digests and named as the columns of a render. A failure has no `output`."""

    lookups: str
    """The digest of the queries that the chart made with `lookup`."""
    answers: str
    """The digest of what those queries found."""
    kept_generated: bool
    """Whether generated values were carried over from an earlier render. Such an outcome is never shared."""
    output: str | None
    sources: str | None
    found: str | None = None
    """What the queries found, as far as it is kept. None if there were none."""
    error: str | None = None

    @classmethod
    def of(cls, row: RenderRow) -> Outcome:
        return cls(row.lookups, row.answers, row.kept_generated, row.output, row.sources, row.found)


class Outcomes:
    """The outcomes of one revision's charts, and the blobs that they name. Several threads may use it at once."""

    def __init__(self, database: Database, revision: ChartRevision) -> None:
        self._database = database
        self._revision = revision
        self._blobs: dict[str, bytes] = {}
        self._sources: dict[str, ObjectSources] = {}
        self._tallies: dict[str, _Tally] = {}
        self._loading = threading.Lock()

    def reuse_or_run(
        self, member: Member, facts: MemberFacts, inputs: HelmInputs, inputs_digest: str, earlier: EarlierRender | None
    ) -> Outcome:
        """Returns the member's outcome, by the rule above. Raises NoAnswerError."""
        limits = self._revision.namespace_limits
        current = member.renders.current
        lookups = Lookups(
            self._database, member.name, limits, lambda: self.manifests(current), allowed=member.may_look_up
        )
        for row in (member.renders.of_this_revision, current):
            has_same_inputs = row and row.inputs == inputs_digest and not row.failure_reason
            if row and has_same_inputs and lookups.digest(self.queries(row.lookups)) == row.answers:
                return Outcome.of(row)
        if earlier is None and (tried := self._own_trial(member, facts, inputs_digest, lookups)):
            return tried
        with self._loading:
            if inputs_digest not in self._tallies:
                placement_id = self._revision.placement_id
                self._tallies[inputs_digest] = self._database.read(_Tally.load, placement_id, inputs_digest)
        others = self._tallies[inputs_digest]
        with others.first_two_in_turn():
            # This asks the member, in one request, for all that the others looked up. Helm would ask for it anyway.
            likely = others.likely_lookups
            agreed = others.agreed(lookups.digest(self.queries(likely))) if likely else None
            outcome = agreed or self._run_helm(inputs, lookups, earlier)
            # A failure to keep one member's generated values says nothing about the others.
            if not (earlier and outcome.error):
                others.add(outcome)
        return outcome

    def _own_trial(self, member: Member, facts: MemberFacts, inputs_digest: str, lookups: Lookups) -> Outcome | None:
        """Returns what `placements/trial.py` rendered at submission, if that was for this cluster and still stands."""
        tried = self._revision.described.trial.render
        if not tried or (tried.member, tried.cluster_uid) != (member.name, facts.cluster_uid):
            return None
        is_recent = facts.read_at <= tried.made_at + _TRIAL_SECONDS
        if not (is_recent and tried.inputs == inputs_digest and lookups.find_nothing(tried.lookups)):
            return None
        digests = [self._revision.contents.objects[key].digest for key in tried.keys]
        stored = self._database.read(blobs.read, digests)
        output = self._add_blob(b"[%b]" % b",".join(stored.get(digest, b"") for digest in digests))
        if output != tried.output:
            # The revision has not been stored, as when a diff previews it, so its manifests cannot be read.
            return None
        sources = self._add_blob(encode_with_sets(tried.sources))
        found = self._add_found(dict.fromkeys(tried.lookups, NOT_FOUND))
        return Outcome(self._add_queries(tried.lookups), lookups.digest(tried.lookups), False, output, sources, found)

    def _run_helm(self, inputs: HelmInputs, lookups: Lookups, earlier: EarlierRender | None) -> Outcome:
        try:
            rendered, kept_generated = render_keeping_generated(self._revision, inputs, lookups, earlier)
        except InputError as error:
            return self.failure(error, list(lookups.used))._replace(answers=lookups.digest(list(lookups.used)))
        queries = list(lookups.used)
        output = self._add_blob(canonical(rendered.manifests))
        sources = self._add_blob(encode_with_sets(rendered.sources))
        found = self._add_found(lookups.used)
        return Outcome(self._add_queries(queries), lookups.digest(queries), kept_generated, output, sources, found)

    def failure(self, error: InputError, queries: list[ObjectQuery]) -> Outcome:
        return Outcome(self._add_queries(queries), "", False, None, None, error=str(error))

    def blob(self, digest: str) -> bytes:
        if digest not in self._blobs:
            self._blobs[digest] = self._database.read(read_blob, digest)
        return self._blobs[digest]

    def read(self, outcome: RenderRow | Outcome) -> ObjectData:
        """What a render read for `variables`."""
        has_read = outcome.sources and self._revision.contents.variables
        return self.sources(str(outcome.sources)).read if has_read else {}

    def sources(self, digest: str) -> ObjectSources:
        """Members that share a render share the result, so do not change it."""
        if digest not in self._sources:
            self._sources[digest] = ObjectSources.model_validate_json(self.blob(digest))
        return self._sources[digest]

    def manifests(self, render: RenderRow | Outcome | None) -> list[Manifest]:
        return orjson.loads(self.blob(render.output)) if render and render.output else []

    def queries(self, digest: str) -> list[ObjectQuery]:
        return _QUERIES.validate_json(self.blob(digest))

    def _add_queries(self, queries: list[ObjectQuery]) -> str:
        return self._add_blob(_QUERIES.dump_json(queries, exclude_none=True))

    def _add_found(self, used: Mapping[ObjectQuery, LookupReply]) -> str | None:
        return self._add_blob(encode_found(used)) if used else None

    def _add_blob(self, content: bytes) -> str:
        self._blobs[digest := self._database.digest_of(content)] = content
        return digest


class _Tally:
    """How many members got each outcome from one set of inputs."""

    def __init__(self, counts: Counter[Outcome]) -> None:
        self._counts = counts
        self._first_two = threading.Lock()
        self._changing = threading.Lock()
        self.likely_lookups = counts.most_common(1)[0][0].lookups if counts else None
        """The lookups that the next member's render is likely to make."""

    @classmethod
    def load(cls, txn: Txn, placement_id: int | None, inputs: str) -> _Tally:
        """Counts the stored renders. Failures are left out, so that a retry runs Helm again."""
        asked = RenderRow.lookups, RenderRow.answers
        columns = *asked, RenderRow.kept_generated, RenderRow.output, RenderRow.sources, RenderRow.found
        same = RenderRow.placement_id == placement_id, RenderRow.inputs == inputs, RenderRow.failure_reason.is_(None)
        counted = select(func.count(RenderRow.binding_id.distinct()), *columns).where(*same).group_by(*columns)
        return cls(Counter({Outcome(*row[1:]): row[0] for row in txn.tuples(counted)}))

    @contextlib.contextmanager
    def first_two_in_turn(self) -> Iterator[None]:
        """Makes other members wait until two have an outcome, since they may then need no run of their own."""
        with self._first_two:
            with self._changing:
                is_among_first_two = self._counts.total() < 2
            if is_among_first_two:
                yield
                return
        yield

    def agreed(self, answers: str) -> Outcome | None:
        """Returns the outcome that all members whose lookups found these answers got, if they are two or more."""
        with self._changing:
            alike = [(each, count) for each, count in self._counts.items() if each.answers == answers]
        if len(alike) != 1:
            return None
        [(outcome, count)] = alike
        return outcome if count >= 2 and not outcome.kept_generated else None

    def add(self, outcome: Outcome) -> None:
        with self._changing:
            self._counts[outcome] += 1
            self.likely_lookups = outcome.lookups
