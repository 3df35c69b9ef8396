"""Rendering one revision's charts for many members."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.models.charts import LiveRelease, ObjectQuery, ReleaseSearchResult
from fleet_api.reasons import Reason
from fleet_api.steps import object_key
from hub.decisions.revisions.charts import Takeover
from hub.decisions.revisions.contents import canonical
from hub.features.charts.helm.stub import LookupUnsupportedError
from hub.features.charts.helm.template import Cluster
from hub.features.charts.keeping import EarlierRender, render_keeping
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.features.charts.members import Member, MemberFacts, inputs_of, load_facts, placed_keys
from hub.features.charts.revision import ChartRevision, HelmInputs
from hub.features.charts.sharing import Outcome, SameInputs, decode_queries, encode_queries
from hub.features.charts.takeover import describe_takeover, helm_objects, released_manifests, search_for
from hub.features.members.requests import ask_and_wait
from hub.store import blobs
from hub.store.charts import encode_with_sets, load_apis, load_keys, load_sources, read_blob
from hub.store.database import Database
from hub.store.schema import RenderRow

_AT_ONCE = 2
# Each batch costs a run of the placement task, which reads every binding. The last one waits for nothing.
_BATCH_SECONDS = 0.5
# A chart can read the clock, as for a certificate's dates. So a member whose turn comes later is rendered then.
_TRIAL_SECONDS = 60


class Basis(NamedTuple):
    """What of the member a render was made for, as the columns of a render."""

    labels: Mapping[str, str] | None
    kubernetes_version: str | None
    apis: str | None


@dataclass(frozen=True)
class Render:
    member: Member
    basis: Basis
    releases: Mapping[str, int]
    took_over: bool
    """The member had one of the releases already, from Helm, another placement or another hub."""
    inputs: str
    outcome: Outcome
    failure_reason: Reason | None = None
    takeover: Takeover | None = None
    message: str | None = None
    """What a person is told of the takeover of a Helm release."""


class Renderer:
    def __init__(self, database: Database, revision: ChartRevision) -> None:
        self._database, self._revision = database, revision
        self._blobs: dict[str, bytes] = {}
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
        at_hand = {each.name: render for each in members if (render := self._without_helm(each))}
        yield list(at_hand.values())

        def in_time(member: Member, facts: MemberFacts, found: ReleaseSearchResult) -> Render | None:
            try:
                return self._render(member, facts, found) if time.monotonic() < deadline else None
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
            for answered in self._as_they_answer([each for each in members if each.name not in at_hand]):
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
    ) -> Iterator[list[tuple[Member, MemberFacts, ReleaseSearchResult]]]:
        """Each is asked whether it has a release that is new to the placement. Its agent first sends fresh facts."""
        by_name, names = {each.name: each for each in members}, self._revision.release_names
        facts, searches = self._database.read(load_facts, by_name), {}
        search = cache(lambda new: search_for(self._revision, [each for each in names if str(each) in new]))
        for name in (name for name, each in facts.items() if each.ready and each.cluster.apis is not None):
            searches[name] = search(frozenset(map(str, names)).difference(_next_revisions(by_name[name])))
        nothing = ReleaseSearchResult(releases=[])
        yield [(by_name[name], each, nothing) for name, each in facts.items() if each.ready and name not in searches]
        with contextlib.closing(ask_and_wait(self._database, "ReleaseSearch", searches, ANSWER_SECONDS)) as asked:
            for answers in asked:
                fresh = self._database.read(load_facts, answers) if answers else {}
                yield [
                    (by_name[name], each, ReleaseSearchResult.model_validate_json(answers[name]))
                    for name, each in fresh.items()
                ]

    def _without_helm(self, member: Member) -> Render | None:
        """A rollback, as in Helm, brings back the manifests that the member had. A renamed placement keeps them."""
        if row := member.restored:
            # A release that has been removed since is installed again.
            numbers = {name: _next_revisions(member).get(name, 1) for name in row.releases}
            if row is member.held:
                return _render_of(member, row, row.releases, row.took_over)
            return _render_of(member, row, numbers, took_over=False)
        for row in () if member.same_revision or member.installed else member.elsewhere:
            if row.given == member.given and not row.failure_reason:
                return replace(_render_of(member, row, row.releases, took_over=True), takeover=Takeover(moved=True))
        return None

    def _render(self, member: Member, facts: MemberFacts, found: ReleaseSearchResult) -> Render:
        revision, known = self._revision, _next_revisions(member)
        marked = self._placed_by_another_hub(member, found)
        live = dict.fromkeys(marked, 1) | {str(each): each.revision for each in found.releases}
        numbers = {name: known.get(name, live.get(name, 0) + 1) for name in map(str, revision.release_names)}
        took_over = bool(member.same_revision.took_over if member.same_revision else live or member.elsewhere)
        basis = Basis(member.labels, facts.cluster.kubernetes_version, facts.apis_digest)
        try:
            inputs = HelmInputs(revision.releases(member.name, member.labels, numbers), facts.cluster)
            earlier = self._earlier(member, inputs, found.releases, marked)
        except InputError as error:
            outcome = Outcome(self._keep(encode_queries([])), "", False, None, None, str(error))
            return Render(member, basis, numbers, took_over, "", outcome, Reason.RENDER_FAILED)
        digest = self._database.digest_of(inputs_of(revision, inputs.releases, facts.capabilities))
        outcome = self._outcome(member, digest, inputs, facts, earlier)
        if outcome.output is None:
            reason = Reason.AGENT_TOO_OLD if outcome.needs_newer_agent else Reason.RENDER_FAILED
            return Render(member, basis, numbers, took_over, digest, outcome, reason)
        render = Render(member, basis, numbers, took_over, digest, outcome)
        if found.releases:
            told = describe_takeover(found.releases, self._manifests(outcome.output), revision.contents.listed, outcome)
            return replace(render, takeover=Takeover(helm_objects=helm_objects(found.releases)), message=told)
        if took_over and member.same_revision and member.same_revision.object_keys:
            # The member may not have been sent the earlier render.
            return replace(render, takeover=self._database.read(load_keys, member.same_revision.object_keys).takeover)
        return render

    def _placed_by_another_hub(self, member: Member, found: ReleaseSearchResult) -> dict[str, list[Manifest]]:
        """By release, its objects that bear a marker although this hub knows nothing of them, as after its loss."""
        known = self._database.read(placed_keys, member.name) if found.marked else set()
        unknown = {
            release: [each for each in manifests if object_key(each) not in known]
            for release, manifests in (found.marked or {}).items()
        }
        return {release: manifests for release, manifests in unknown.items() if manifests}

    def _earlier(
        self,
        member: Member,
        inputs: HelmInputs,
        live: Sequence[LiveRelease],
        marked: Mapping[str, Sequence[Manifest]],
    ) -> EarlierRender | None:
        """What the member has had whose generated values have to stay. Raises InputError."""
        if (row := member.same_revision or member.gone_back_to) and row.output:
            numbers = {f"{each.namespace}/{each.name}": each.revision for each in inputs.releases}
            return EarlierRender(self._manifests(row.output), self._inputs_of(member, row, numbers))
        # Where two hold an object, the later is the newer.
        before = [manifest for each in live for manifest in released_manifests(each)]
        before += (manifest for manifests in marked.values() for manifest in manifests)
        before += (manifest for row in member.elsewhere if row.output for manifest in self._manifests(row.output))
        unchanged = self._unchanged(member)
        if before:
            return EarlierRender([*unchanged, *before], from_helm=bool(live))
        if unchanged and member.held:
            # A new override, or a change to another chart, is no reason for new passwords.
            then = self._inputs_of(member, member.held, member.held.releases)
            return EarlierRender(unchanged, then, may_be_replaced=True)
        return None

    def _unchanged(self, member: Member) -> list[Manifest]:
        """What the member has of the releases whose chart and values stay the same."""
        row, releases = member.held, member.unchanged.intersection(member.installed)
        if not (row and row.output and releases):
            return []
        if releases >= row.releases.keys():
            return self._manifests(row.output)
        if row.sources:
            release_of = self._database.read(load_sources, row.sources).releases
            keys = {key for key, release in release_of.items() if release in releases}
        else:
            keys = {key for release in releases for key in self._revision.described.sample_of(release)}
        return [each for each in self._manifests(row.output) if object_key(each) in keys]

    def _inputs_of(self, member: Member, row: RenderRow, numbers: Mapping[str, int]) -> HelmInputs | None:
        """What Helm was given for an earlier render of these charts, if that is on record."""
        if row.labels is None or row.kubernetes_version is None:
            return None
        cluster = Cluster(row.kubernetes_version, self._database.read(load_apis, row.apis))
        return HelmInputs(self._revision.releases(member.name, row.labels, numbers), cluster)

    def _outcome(
        self, member: Member, digest: str, inputs: HelmInputs, facts: MemberFacts, earlier: EarlierRender | None
    ) -> Outcome:
        """`digest` is that of the inputs."""

        def held() -> list[Manifest]:
            return self._manifests(member.held.output) if member.held and member.held.output else []

        limits = self._revision.namespace_limits
        lookups = Lookups(self._database, member.name, limits, held, allowed=member.may_look_up)
        for row in (member.same_revision, member.held):
            same = row and row.inputs == digest and not row.failure_reason
            if row and same and lookups.digest(decode_queries(self.blob(row.lookups))) == row.answers:
                return _outcome_of(row)
        with self._loading:
            if digest not in self._same_inputs:
                self._same_inputs[digest] = self._database.read(SameInputs.load, self._revision.placement_id, digest)
        others = self._same_inputs[digest]
        with others.turn():
            known = others.shared(lookups) or (None if earlier else self._from_trial(member, digest, facts, lookups))
            outcome, queries = known or self._run_helm(inputs, lookups, earlier)
            # A failure to keep what one member has says nothing about the others.
            if not (earlier and outcome.error):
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
        queries, sources = tried.lookups, self._keep(encode_with_sets(tried.sources))
        return Outcome(
            self._keep(encode_queries(queries)), lookups.digest(queries), False, output, sources, None
        ), queries

    def _run_helm(
        self, inputs: HelmInputs, lookups: Lookups, earlier: EarlierRender | None
    ) -> tuple[Outcome, list[ObjectQuery]]:
        output, sources, error, kept, too_old = None, None, None, False, False
        try:
            rendered, kept = render_keeping(self._revision, inputs, lookups, earlier)
            output, sources = self._keep(canonical(rendered.manifests)), self._keep(encode_with_sets(rendered.sources))
        except InputError as failure:
            error, too_old = str(failure), isinstance(failure, LookupUnsupportedError)
        queries = list(lookups.used)
        answers = lookups.digest(queries)
        return Outcome(self._keep(encode_queries(queries)), answers, kept, output, sources, error, too_old), queries

    def _manifests(self, output: str) -> list[Manifest]:
        manifests: list[Manifest] = orjson.loads(self.blob(output))
        return manifests

    def _keep(self, content: bytes) -> str:
        self._blobs[digest := self._database.digest_of(content)] = content
        return digest


def _next_revisions(member: Member) -> Mapping[str, int]:
    """The revision that this render is of each release that the hub knows the member to have."""
    if member.same_revision:
        return member.same_revision.releases
    elsewhere = {name: number for row in member.elsewhere for name, number in row.releases.items()}
    return {name: number + 1 for name, number in {**elsewhere, **member.installed}.items()}


def _render_of(member: Member, row: RenderRow, releases: Mapping[str, int], took_over: bool) -> Render:
    basis = Basis(row.labels, row.kubernetes_version, row.apis)
    return Render(member, basis, releases, took_over, row.inputs, _outcome_of(row))


def _outcome_of(row: RenderRow) -> Outcome:
    return Outcome(row.lookups, row.answers, row.kept_generated, row.output, row.sources, None)
