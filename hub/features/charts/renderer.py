"""Rendering one revision's charts for many members. For each member:

1. A rollback, a renamed placement, or a revision that changes only other members' sources takes a stored render as it
   is, and that is all.
2. Otherwise the member is asked whether Helm, Argo CD or a lost hub has already installed a release that is new here.
   It is asked again after step 4 if its render has objects that the question did not name.
3. Each release gets its Helm revision number, which tells the chart whether this is an install or an upgrade.
4. `reuse.py` finds an outcome for those inputs, or runs Helm. `generated_values.py` then keeps the passwords and the
   like that the member has from an earlier render.
"""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import orjson

from fleet_api.base import Manifest
from fleet_api.errors import InputError
from fleet_api.member_variables import with_name
from fleet_api.models.charts import LiveRelease, ReleaseSearch, ReleaseSearchResult
from fleet_api.models.resources import still_reconciled
from fleet_api.reasons import Reason
from fleet_api.steps import object_key
from hub.decisions.revisions.charts import Takeover
from hub.decisions.revisions.refs import canonical
from hub.decisions.revisions.variables import ObjectData
from hub.features.charts.flux_versions import with_flux_versions
from hub.features.charts.generated_values import EarlierRender
from hub.features.charts.helm.template import Cluster
from hub.features.charts.lookups import ANSWER_SECONDS, Lookups, NoAnswerError
from hub.features.charts.members import Member, MemberFacts, inputs_of, load_facts, placed_keys
from hub.features.charts.references import read_references
from hub.features.charts.reuse import Outcome, Outcomes
from hub.features.charts.revision import ChartRevision, HelmInputs, MissingFileError
from hub.features.charts.takeover import (
    describe_takeover,
    helm_objects,
    released_manifests,
    search_for,
    unsought_objects,
    widened,
)
from hub.features.members.requests import ask_and_wait, ask_one
from hub.store.charts import load_apis, load_keys, load_sources
from hub.store.database import Database
from hub.store.schema import RenderRow

_AT_ONCE = 2
# Each batch costs a run of the placement task, which reads every binding. The last one waits for nothing.
_BATCH_SECONDS = 0.5


class Basis(NamedTuple):
    """The member's labels and capabilities that a render was made for, named as the columns of a render."""

    labels: Mapping[str, str] | None
    kubernetes_version: str | None
    apis: str | None


@dataclass(frozen=True)
class Render:
    member: Member
    basis: Basis
    releases: Mapping[str, int]
    """The Helm revision number of each release."""
    took_over: bool
    """Whether the member had one of the releases already, from Helm, another placement or another hub."""
    inputs_digest: str
    outcome: Outcome
    failure_reason: Reason | None = None
    takeover: Takeover | None = None
    message: str | None = None
    """What a person is told of the takeover of a Helm release."""
    read_digest: str | None = None
    search: ReleaseSearch | None = None
    """While another tool still reconciles a release, the question that tells."""


class Renderer:
    def __init__(self, database: Database, revision: ChartRevision, *, is_preview: bool = False) -> None:
        self._is_preview = is_preview
        self._database = database
        self._revision = revision
        self.outcomes = Outcomes(database, revision)
        self._texts_by_release = lru_cache(8)(self._load_texts_by_release)
        self._searches: dict[tuple[str, ...], ReleaseSearch] = {}
        self.errors: dict[str, Exception] = {}
        """By member, an unexpected error. Such a member is left out, so that the others can go on."""

    def render(self, members: Sequence[Member], seconds: float) -> Iterator[list[Render]]:
        """Yields batches of renders. A member is left out if it does not answer, or gets no turn within `seconds`."""
        deadline = time.monotonic() + seconds
        batch_due = time.monotonic() + _BATCH_SECONDS
        stored = {each.name: render for each in members if (render := _restored_or_moved(each))}
        yield list(stored.values())

        def in_time(member: Member, facts: MemberFacts, found: ReleaseSearchResult) -> Render | None:
            try:
                return self._render_and_search(member, facts, found) if time.monotonic() < deadline else None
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
            for answered in self._search_for_releases([each for each in members if each.name not in stored]):
                # The context contains the check that stops Helm along with the job.
                running.update(pool.submit(copy_context().run, partial(in_time, *each)) for each in answered)
                if time.monotonic() > batch_due:
                    yield finished(0)
                if time.monotonic() > deadline:
                    break
            while running:
                yield finished(_BATCH_SECONDS)

    def _search_for_releases(
        self, members: Sequence[Member]
    ) -> Iterator[list[tuple[Member, MemberFacts, ReleaseSearchResult]]]:
        """Yields the members as they answer whether they already have a release that is new to the placement.

        An agent sends fresh facts before it answers, so those are read again.
        """
        by_name = {each.name: each for each in members}
        facts = self._database.read(load_facts, by_name)
        searches = {name: self._first_search(by_name[name]) for name, each in facts.items() if each.ready}
        with contextlib.closing(ask_and_wait(self._database, "ReleaseSearch", searches, ANSWER_SECONDS)) as asked:
            for answers in asked:
                fresh = self._database.read(load_facts, answers) if answers else {}
                yield [
                    (by_name[name], each, ReleaseSearchResult.model_validate_json(answers[name]))
                    for name, each in fresh.items()
                ]

    def _first_search(self, member: Member) -> ReleaseSearch:
        known = _next_revisions(member)
        new = [each for each in self._revision.release_names(member.labels) if str(each) not in known]
        if (names := tuple(map(str, new))) not in self._searches:
            self._searches[names] = search_for(self._revision, new)
        return self._searches[names]

    def _render_and_search(self, member: Member, facts: MemberFacts, found: ReleaseSearchResult) -> Render:
        """Asks the member again if its render has objects that the search lacked, and renders with what that finds."""
        search, render = self._first_search(member), self._render(member, facts, found)
        # An install's objects may show that it is an upgrade, which may have further objects.
        for _ in range(2 if search.releases else 0):
            if (wider := self._wider_search(search, render, facts)) is None:
                break
            if not (answer := ask_one(self._database, "ReleaseSearch", member.name, wider, ANSWER_SECONDS)):
                raise NoAnswerError
            if (more := ReleaseSearchResult.model_validate_json(answer)) == found:
                break
            search, found, render = wider, more, self._render(member, facts, more)
        return replace(render, search=search) if render.failure_reason == Reason.RELEASE_STILL_RECONCILED else render

    def _wider_search(self, search: ReleaseSearch, render: Render, facts: MemberFacts) -> ReleaseSearch | None:
        """Returns None if the search names all of the render's objects."""
        if render.outcome.output and render.outcome.sources:
            unsought = unsought_objects(search, self.outcomes.sources(render.outcome.sources).releases)
            return widened(search, self.outcomes.manifests(render.outcome), unsought) if unsought else None
        # A chart may refuse to be installed where a lookup finds its objects. An upgrade shows which those are.
        revision, member = self._revision, render.member
        lookups = Lookups(self._database, member.name, revision.namespace_limits, allowed=member.may_look_up)
        try:
            if 1 not in render.releases.values() or lookups.find_nothing(self.outcomes.queries(render.outcome.lookups)):
                return None
            numbers = {name: max(number, 2) for name, number in render.releases.items()}
            upgrade = revision.run(revision.inputs(member.labels, numbers, facts.cluster, self.read(member)), lookups)
        except InputError:
            return None
        unsought = unsought_objects(search, upgrade.sources.releases)
        return widened(search, upgrade.manifests, unsought) if unsought else None

    def _render(self, member: Member, facts: MemberFacts, found: ReleaseSearchResult) -> Render:
        revision = self._revision
        replaced = member.renders.of_this_revision
        known = _next_revisions(member)
        marked = self._placed_by_another_hub(member, found)
        # Argo CD renders a chart as a first install each time, so these keep the revision number 1.
        applied = found.applied or {}
        live = dict.fromkeys(marked, 1) | {str(each): each.revision for each in found.releases}
        numbers = {
            name: known.get(name, live.get(name, 0) + 1) for name in map(str, revision.release_names(member.labels))
        }
        took_over = replaced.took_over if replaced else bool(live or applied or member.renders.of_other_placements)
        basis = Basis(member.labels, facts.cluster.kubernetes_version, facts.apis_digest)
        read_digest = None
        try:
            read = self.read(member)
            read_digest = self._database.digest_of(canonical(read)) if read else None
            inputs = revision.inputs(member.labels, numbers, facts.cluster, read)
            inputs = with_flux_versions(revision, inputs, partial(self._text_of_release, member, found))
            earlier = self._render_to_keep_values_of(
                member, inputs, found.releases, [*applied.values(), *marked.values()]
            )
        except InputError as error:
            failure = self.outcomes.failure(error, [])
            reason = Reason.SOURCE_FAILED if isinstance(error, MissingFileError) else Reason.RENDER_FAILED
            return Render(member, basis, numbers, took_over, "", failure, reason, read_digest=read_digest)
        digest = self._database.digest_of(inputs_of(revision, inputs, facts.capabilities))
        outcome = self.outcomes.reuse_or_run(member, facts, inputs, digest, earlier)
        render = Render(member, basis, numbers, took_over, digest, outcome, read_digest=read_digest)
        if outcome.output is None:
            return replace(render, failure_reason=Reason.RENDER_FAILED)
        if found.reconcilers and outcome.kept_generated and not self._is_preview:
            # Until it is stopped, that tool may replace the values that this render has kept.
            waits = InputError(still_reconciled("A release whose chart generates values", found.reconcilers))
            failure = self.outcomes.failure(waits, [])
            return replace(render, outcome=failure, failure_reason=Reason.RELEASE_STILL_RECONCILED)
        if found.releases or applied:
            told = describe_takeover(
                found.releases, self.outcomes.manifests(outcome), revision.contents.listed, outcome
            )
            takeover = Takeover(helm_objects=helm_objects(found.releases), applied=sorted(applied))
            return replace(render, takeover=takeover, message=told or None)
        if took_over and replaced and replaced.object_keys:
            # The render that found the takeover may never have reached the member, so this one carries it on.
            return replace(render, takeover=self._database.read(load_keys, replaced.object_keys).takeover)
        return render

    def read(self, member: Member) -> ObjectData:
        """What the member's `from` and `valuesFrom` find. Raises InputError or NoAnswerError."""
        revision, references = self._revision, self._revision.references(member.labels)
        lookups = Lookups(self._database, member.name, revision.namespace_limits, allowed=member.may_look_up)
        return read_references(references, revision.contents, member.labels, lookups)

    def _text_of_release(self, member: Member, found: ReleaseSearchResult, release: str) -> str:
        """The manifests that the member has of a release, from Helm, this hub or a lost one."""
        texts = [each.manifest for each in found.releases if str(each) == release]
        texts.append(canonical((found.marked or {}).get(release, [])).decode())
        renders = member.renders
        rows = (renders.of_this_revision, renders.of_rollback_target, renders.current, *renders.of_other_placements)
        stored = (self._texts_by_release(row.output, row.sources) for row in rows if row and row.output and row.sources)
        return "\n".join([*texts, *(each.get(release, "") for each in stored)])

    def _load_texts_by_release(self, output: str, sources: str) -> dict[str, str]:
        release_of, manifests = self._database.read(load_sources, sources).releases, defaultdict(list)
        for manifest in orjson.loads(self.outcomes.blob(output)):
            manifests[release_of.get(object_key(manifest), "")].append(manifest)
        return {release: canonical(each).decode() for release, each in manifests.items()}

    def _placed_by_another_hub(self, member: Member, found: ReleaseSearchResult) -> dict[str, list[Manifest]]:
        """Returns, by release, the objects that bear a marker but are unknown to this hub: a lost hub placed them."""
        known = self._database.read(placed_keys, member.name) if found.marked else set()
        unknown = {
            release: [each for each in manifests if object_key(each) not in known]
            for release, manifests in (found.marked or {}).items()
        }
        return {release: manifests for release, manifests in unknown.items() if manifests}

    def _render_to_keep_values_of(
        self,
        member: Member,
        inputs: HelmInputs,
        live: Sequence[LiveRelease],
        objects: Sequence[Sequence[Manifest]],
    ) -> EarlierRender | None:
        """Returns the manifests whose generated values the member has to keep, if any. Raises InputError."""
        renders = member.renders
        if row := renders.of_this_revision or renders.of_rollback_target:
            numbers = {f"{each.namespace}/{each.name}": each.revision for each in inputs.releases}
            return EarlierRender(self.outcomes.manifests(row), self._inputs_of(member, row, numbers))
        # Where two of these have the same object, the later one is the newer.
        taken_over = [manifest for each in live for manifest in released_manifests(each)]
        taken_over += (manifest for manifests in objects for manifest in manifests)
        taken_over += (manifest for row in renders.of_other_placements for manifest in self.outcomes.manifests(row))
        unchanged = self._unchanged_manifests(member)
        if taken_over:
            return EarlierRender([*unchanged, *taken_over], from_helm=bool(live))
        if unchanged and renders.current:
            # A new override, or a change to another chart, is no reason for new passwords.
            its_inputs = self._inputs_of(member, renders.current, renders.current.releases)
            return EarlierRender(unchanged, its_inputs, may_be_replaced=True)
        return None

    def _unchanged_manifests(self, member: Member) -> list[Manifest]:
        """Returns what the member has of the releases whose chart and values stay the same."""
        row = member.renders.current
        releases = member.unchanged_releases.intersection(member.installed)
        if not (row and releases):
            return []
        if releases >= row.releases.keys():
            return self.outcomes.manifests(row)
        if row.sources:
            release_of = self._database.read(load_sources, row.sources).releases
            keys = {key for key, release in release_of.items() if release in releases}
        else:
            keys = {key for release in releases for key in self._revision.described.sample_of(release)}
        return [each for each in self.outcomes.manifests(row) if object_key(each) in keys]

    def _inputs_of(self, member: Member, row: RenderRow, numbers: Mapping[str, int]) -> HelmInputs | None:
        """Returns Helm's inputs for an earlier render of these charts, if they are on record."""
        if row.labels is None or row.kubernetes_version is None:
            return None
        cluster = Cluster(row.kubernetes_version, self._database.read(load_apis, row.apis))
        read = self._database.read(load_sources, row.sources).read if row.sources else {}
        try:
            inputs = self._revision.inputs(with_name(row.labels, member.name), numbers, cluster, read)
        except InputError:
            return None
        nothing_live = ReleaseSearchResult(releases=[])
        return with_flux_versions(self._revision, inputs, partial(self._text_of_release, member, nothing_live))


def _restored_or_moved(member: Member) -> Render | None:
    """Returns the stored render that a rollback brings back, as in Helm, or that a renamed placement takes along."""
    renders = member.renders
    if row := renders.to_restore:
        if row is renders.current:
            return _render_of(member, row, row.releases, row.took_over)
        # A release that has been removed since is installed again.
        numbers = {name: _next_revisions(member).get(name, 1) for name in row.releases}
        return _render_of(member, row, numbers, took_over=False)
    if renders.of_this_revision or member.installed:
        return None
    for row in renders.of_other_placements:
        if row.given == member.content_digest and not row.failure_reason:
            return replace(_render_of(member, row, row.releases, took_over=True), takeover=Takeover(moved=True))
    return None


def _next_revisions(member: Member) -> Mapping[str, int]:
    """Returns the Helm revision number, in this render, of each release that the hub knows the member to have."""
    if member.renders.of_this_revision:
        return member.renders.of_this_revision.releases
    elsewhere = {name: number for row in member.renders.of_other_placements for name, number in row.releases.items()}
    return {name: number + 1 for name, number in {**elsewhere, **member.installed}.items()}


def _render_of(member: Member, row: RenderRow, releases: Mapping[str, int], took_over: bool) -> Render:
    basis = Basis(row.labels, row.kubernetes_version, row.apis)
    return Render(member, basis, releases, took_over, row.inputs, Outcome.of(row), read_digest=row.read_digest)
