"""Rendering one revision's charts for many members."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.models.charts import LiveRelease, ObjectQuery, ReleaseSearch, ReleaseSearchResult
from fleet_api.reasons import Reason
from hub.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.charts.members import Member, MemberFacts, inputs_of, load_facts
from hub.charts.revision import ChartRevision, release_name
from hub.charts.sharing import Outcome, SameInputs, decode_queries, encode_queries
from hub.charts.takeover import describe_takeover, released_manifests
from hub.helm.template import Cluster, Release
from hub.members.requests import ask_and_wait
from hub.rendering.contents import canonical
from hub.rendering.generated import keep_generated
from hub.store import blobs
from hub.store.charts import read_blob
from hub.store.database import Database
from hub.store.schema import RenderRow

_AT_ONCE = 2
# Each batch costs a run of the placement task, which reads every binding. The last one waits for nothing.
_BATCH_SECONDS = 0.5
# A chart can read the clock, as for a certificate's dates. So a member whose turn comes later is rendered then.
_TRIAL_SECONDS = 60
_TOO_OLD = "its agent is too old to answer a chart's lookup. Upgrade the agent."


@dataclass(frozen=True)
class Render:
    member: Member
    capabilities: str
    releases: Mapping[str, int]
    took_over: bool
    inputs: str
    outcome: Outcome
    failure_reason: Reason | None = None
    takeover: str | None = None
    """What to tell about it."""


class Renderer:
    def __init__(self, database: Database, revision: ChartRevision) -> None:
        self._database, self._revision = database, revision
        self._blobs: dict[str, bytes] = {}
        self._capabilities: dict[tuple[str | None, str | None], str] = {}
        self._same_inputs: dict[str, SameInputs] = {}
        self._loading = threading.Lock()
        self.errors: dict[str, Exception] = {}
        """What was raised for single members, who were left out so that the others could go on."""

    def blob(self, digest: str) -> bytes:
        """The output or the lookups of an outcome."""
        if digest not in self._blobs:
            self._blobs[digest] = self._database.read(read_blob, digest)
        return self._blobs[digest]

    def render(self, members: Sequence[Member], seconds: float) -> Iterator[list[Render]]:
        """In batches as they finish. A member is left out if it does not answer, or has no turn within `seconds`."""
        deadline, batch_due = time.monotonic() + seconds, time.monotonic() + _BATCH_SECONDS
        yield [self._restored(each, each.restored) for each in members if each.restored]

        def in_time(member: Member, facts: MemberFacts, live: Sequence[LiveRelease]) -> Render | None:
            try:
                return self._render(member, facts, live) if time.monotonic() < deadline else None
            except NoAnswerError:
                return None
            except Exception as error:
                self.errors[member.name] = error
                return None

        def finished(patience: float) -> list[Render]:
            nonlocal batch_due
            done = wait(running, patience).done
            running.difference_update(done)
            batch_due = time.monotonic() + _BATCH_SECONDS
            return [render for each in done if (render := each.result())]

        running: set[Future[Render | None]] = set()
        with ThreadPoolExecutor(_AT_ONCE, "helm") as pool:
            for answered in self._as_they_answer([each for each in members if not each.restored]):
                # The context holds the check that stops Helm along with the job.
                running.update(pool.submit(copy_context().run, partial(in_time, *each)) for each in answered)
                if time.monotonic() > batch_due:
                    yield finished(0)
                if time.monotonic() > deadline:
                    break
            while running:
                yield finished(_BATCH_SECONDS)

    def _as_they_answer(
        self, members: Sequence[Member]
    ) -> Iterator[list[tuple[Member, MemberFacts, list[LiveRelease]]]]:
        """Each is asked whether Helm has installed a release that is new to it. Its agent first sends fresh facts."""
        by_name, charts = {each.name: each for each in members}, self._revision.described
        facts, searches = self._database.read(load_facts, by_name), {}
        for name in (name for name, each in facts.items() if each.ready and each.cluster.apis is not None):
            known = self._release_numbers(by_name[name], [])
            new = [each for each in map(release_name, charts.sources) if str(each) not in known]
            if new or charts.trial.reads.capabilities or charts.trial.reads.lookup:
                searches[name] = ReleaseSearch(releases=new)
        yield [(by_name[name], each, []) for name, each in facts.items() if each.ready and name not in searches]
        with contextlib.closing(ask_and_wait(self._database, "ReleaseSearch", searches, ANSWER_SECONDS)) as asked:
            for answers in asked:
                fresh = self._database.read(load_facts, answers) if answers else {}
                yield [
                    (by_name[name], each, ReleaseSearchResult.model_validate_json(answers[name]).releases)
                    for name, each in fresh.items()
                ]

    def _release_numbers(self, member: Member, live: Sequence[LiveRelease]) -> dict[str, int]:
        """Those that are not installs."""
        if member.same_revision:
            return member.same_revision.releases
        held = member.held.releases if member.held and member.installed else {}
        return {name: number + 1 for name, number in (held | {str(each): each.revision for each in live}).items()}

    def _restored(self, member: Member, row: RenderRow) -> Render:
        """As in Helm, a rollback brings back the manifests that the member had, and renders nothing."""
        numbers = row.releases if row is member.held else row.releases | self._release_numbers(member, [])
        return Render(member, row.capabilities, numbers, row.took_over, row.inputs, _outcome_of(row))

    def _render(self, member: Member, facts: MemberFacts, live: Sequence[LiveRelease]) -> Render:
        revision, cluster, charts = self._revision, facts.cluster, self._revision.described
        known = self._release_numbers(member, live)
        numbers = {name: known.get(name, 1) for name in map(str, map(release_name, charts.sources))}
        took_over = bool(live or (member.same_revision and member.same_revision.took_over))
        if (facts_key := (cluster.kubernetes_version, facts.apis_digest)) not in self._capabilities:
            self._capabilities[facts_key] = charts.capabilities(cluster.kubernetes_version, cluster.apis)
        capabilities = self._capabilities[facts_key]

        def failed(reason: Reason, cause: str) -> Render:
            outcome = Outcome(self._keep(encode_queries([])), "", False, None, cause)
            return Render(member, capabilities, numbers, took_over, "", outcome, reason)

        if cluster.apis is None and charts.trial.reads.lookup:
            return failed(Reason.AGENT_TOO_OLD, _TOO_OLD)
        try:
            releases = revision.releases(member.name, member.labels, numbers)
            before = [manifest for each in live for manifest in released_manifests(each)]
        except InputError as error:
            return failed(Reason.RENDER_FAILED, str(error))
        if (earlier := member.same_revision or member.gone_back_to) and earlier.output:
            before = orjson.loads(self.blob(earlier.output))
        inputs = self._database.digest_of(inputs_of(revision, releases, facts))
        outcome = self._outcome(member, inputs, releases, facts, before)
        if outcome.output is None:
            return Render(member, capabilities, numbers, took_over, inputs, outcome, Reason.RENDER_FAILED)
        listed = revision.contents.listed
        told = describe_takeover(live, orjson.loads(self.blob(outcome.output)), listed, outcome) if live else None
        return Render(member, capabilities, numbers, took_over, inputs, outcome, takeover=told)

    def _outcome(
        self, member: Member, inputs: str, releases: Sequence[Release], facts: MemberFacts, before: Sequence[Manifest]
    ) -> Outcome:
        def held() -> list[Manifest]:
            return orjson.loads(self.blob(member.held.output)) if member.held and member.held.output else []

        lookups = Lookups(self._database, member.name, self._revision.namespace_limits, held)
        for row in (member.same_revision, member.held):
            same = row and row.inputs == inputs and not row.failure_reason
            if row and same and lookups.digest(decode_queries(self.blob(row.lookups))) == row.answers:
                return _outcome_of(row)
        with self._loading:
            if inputs not in self._same_inputs:
                self._same_inputs[inputs] = self._database.read(SameInputs.load, self._revision.placement_id, inputs)
        others = self._same_inputs[inputs]
        with others.turn():
            known = others.shared(lookups) or (None if before else self._from_trial(member, inputs, facts, lookups))
            outcome, queries = known or self._run_helm(releases, facts.cluster, lookups, before)
            others.add(outcome, queries)
        return outcome

    def _from_trial(
        self, member: Member, inputs: str, facts: MemberFacts, lookups: Lookups
    ) -> tuple[Outcome, list[ObjectQuery]] | None:
        """What the trial rendered for this very cluster, if Helm would be given the same now."""
        tried, objects = self._revision.described.trial.render, self._revision.contents.objects
        if not tried or (tried.member, tried.cluster_uid, tried.inputs) != (member.name, facts.cluster_uid, inputs):
            return None
        if member.held or facts.read_at > tried.made_at + _TRIAL_SECONDS or not lookups.find_nothing(tried.lookups):
            return None
        digests = [objects[key].digest for key in tried.keys]
        stored = self._database.read(blobs.read, digests)
        output = self._keep(b"[%b]" % b",".join(stored.get(digest, b"") for digest in digests))
        # The sample of a diff is not stored.
        if output != tried.output:
            return None
        queries = tried.lookups
        return Outcome(self._keep(encode_queries(queries)), lookups.digest(queries), False, output, None), queries

    def _run_helm(
        self, releases: Sequence[Release], cluster: Cluster, lookups: Lookups, before: Sequence[Manifest]
    ) -> tuple[Outcome, list[ObjectQuery]]:
        """`before` is what the member has had of this very content, whose generated values have to stay."""
        output, error, kept = None, None, False
        try:
            manifests = self._revision.run(releases, cluster, lookups, self._database.helm_caps).manifests
            if before and manifests != before:
                again = self._revision.run(releases, cluster, lookups, self._database.helm_caps).manifests
                if kept := again != manifests:
                    manifests = keep_generated(manifests, again, before)
            output = self._keep(canonical(manifests))
        except InputError as failure:
            error = str(failure)
        queries = list(lookups.used)
        return Outcome(self._keep(encode_queries(queries)), lookups.digest(queries), kept, output, error), queries

    def _keep(self, content: bytes) -> str:
        self._blobs[digest := self._database.digest_of(content)] = content
        return digest


def _outcome_of(row: RenderRow) -> Outcome:
    return Outcome(row.lookups, row.answers, row.kept_generated, row.output, None)
