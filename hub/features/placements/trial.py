"""Trying a submission's charts before it is stored.

That finds an error that every member would hit, and gives the revision a sample of its objects: for scheduling, for
dividing replicas, and for telling what the change removes. Helm runs once for each selection of values, and for
no unchanged apply. The member that the first run was for may keep it as its render.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import bindparam, select

from fleet_api.base import Manifest
from fleet_api.errors import InputError, LimitError
from fleet_api.member_variables import NAME_LABEL, PREFIX
from fleet_api.spec.sources import chart_uses
from fleet_api.steps import object_key
from fleet_runtime.programs import ProgramStoppedError
from fleet_sources.charts.chart_files import ChartFiles
from hub.decisions.revisions.charts import ChartTrial, TrialRender
from hub.decisions.revisions.refs import canonical
from hub.errors import UnsupportedError
from hub.features.access.managers import previewer
from hub.features.charts.helm import process
from hub.features.charts.helm.chart import Chart
from hub.features.charts.helm.process import HelmMissingError
from hub.features.charts.helm.template import Cluster
from hub.features.charts.lookups import Lookups, NoAnswerError
from hub.features.charts.members import MemberFacts, inputs_of, load_facts, load_members
from hub.features.charts.references import read_references
from hub.features.charts.revision import ChartOutput, ChartRevision, MissingFileError, release_name
from hub.features.members.selection import choose_members
from hub.features.placements.kept_values import with_kept_values
from hub.features.placements.submission import Submission, TriedCharts, with_objects
from hub.features.placements.submit import Proposal, propose
from hub.principal import Principal
from hub.store import blobs
from hub.store.bindings import binding_statuses
from hub.store.charts import charts_of, encode_charts
from hub.store.database import Database
from hub.store.inventories import inventories_of, load_assignments
from hub.store.placements import load_spec, placement_or_none
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import BindingRow, MemberRow, PlacementRow
from hub.store.transaction import Txn

_HAS_APPLIED = (
    select(MemberRow.name)
    .join_from(BindingRow, MemberRow)
    .where(
        BindingRow.placement_id == bindparam("placement"),
        BindingRow.applied_revision.is_not(None),
        ~BindingRow.withdrawn,
    )
)
_MOST_SAMPLES = 16
_MOST_FAILURES = 6


@dataclass(frozen=True)
class _Candidate:
    name: str | None
    """None stands in for the members that may come, if none is selected."""
    labels: Mapping[str, str]
    facts: MemberFacts
    bound: bool = False
    upgrade: Mapping[str, int] | None = None
    """The next Helm revision number of each release, if the trial is to be this member's upgrade."""


def try_charts(database: Database, principal: Principal, name: str, submission: Submission) -> Submission:
    """With no transaction open. Raises InputError if no member could be rendered, and UnsupportedError without Helm."""
    if not submission.spec.is_rendered:
        return submission
    untried, revision, candidates = database.read(_prepare, principal, name, submission)
    if revision is None:
        return untried
    try:
        try:
            samples = (trial := _Trial(database, revision)).samples(candidates)
        except ProgramStoppedError:
            # Otherwise a pipeline would fail for a Helm that was killed once.
            samples = (trial := _Trial(database, revision)).samples(candidates)
    except HelmMissingError as error:
        raise UnsupportedError(f"The hub cannot run Helm: {error}") from None
    contents, forecasts, sample = revision.contents, {}, dict[str, Manifest]()
    releases: dict[str, str] = {}
    for candidate, (manifests, sources, _, _) in samples:
        releases = sources.releases | releases
        rendered = contents.with_render(canonical(manifests), database.digest_of, sources.read)
        if keys := contents.keys_of_render(rendered, candidate.labels):
            forecasts[contents.selection(candidate.labels)] = keys.wanted - contents.keys_outside_render(
                candidate.labels
            )
        sample = {object_key(each): each for each in manifests} | sample
    # Where two renders have an object of one name, the sample holds the first one's.
    render = trial.renders.get(samples[0][0].name) if samples else None
    ordered = {each.name: each for _, output in reversed(samples) for each in output.sources.helm_releases or ()}
    found = ChartTrial(releases=releases, helm_releases=[*ordered.values()] or None, forecasts=forecasts, render=render)
    found.labels = {contents.selection(each.labels): contents.labels_in_values(each.labels) for each, _ in samples}
    unmanaged = frozenset(place for _, each in samples for place in each.unmanaged)
    tried = _with_sample(untried, found, [*sample.values()], unmanaged)
    if samples and not (tried.objects or contents.has_member_sources):
        raise InputError(
            "The chart renders no objects with these values. To withdraw a placement, use fleethub delete."
        )
    if not samples and submission.spec.helm_sources:
        note = "The charts could not be tried on a member now, so an error in them will show in the status."
        return replace(tried, notes=[*submission.bundle.notes, note])
    return replace(tried, notes=list(dict.fromkeys([*tried.notes, *(n for _, each in samples for n in each.notes)])))


def propose_for_rendering(txn: Txn, principal: Principal, name: str, submission: Submission) -> Proposal:
    principal = previewer(txn, principal, name)
    return propose(txn, principal, name, with_kept_values(txn, principal, name, submission, lock=False), lock=False)


def chart_revision(txn: Txn, principal: Principal, name: str, submission: Submission) -> ChartRevision:
    """Of a submission that has been tried."""
    assert submission.charts
    proposal = propose_for_rendering(txn, principal, name, submission)
    charts = [Chart(files) for files in submission.archives if files]
    digest, limits = txn.digest_of(submission.charts.files), proposal.namespace_limits or []
    return ChartRevision(proposal.old.id if proposal.old else None, proposal.contents, charts, digest, limits)


def _prepare(
    txn: Txn, principal: Principal, name: str, submission: Submission
) -> tuple[Submission, ChartRevision | None, list[_Candidate]]:
    """There is nothing to try if the latest revision has the same content. Its sample is used."""
    archives = [files or _stored_chart(txn, name, submission, n) for n, files in enumerate(submission.archives)]
    tried = TriedCharts(encode_charts(archives), ChartTrial(), frozenset())
    submission = replace(submission, archives=archives, charts=tried)
    proposal = propose_for_rendering(txn, principal, name, submission)
    old, spec = proposal.old, proposal.spec
    if old and not proposal.makes_revision and (stored := contents_of(txn, find_revision(txn, old))).charts:
        manifests = blobs.load_manifests(txn, (stored.objects[key].digest for key in stored.charts.sample))
        return _with_sample(submission, stored.charts.trial, list(manifests.values())), None, []

    submission = _with_sample(submission, ChartTrial(), [])
    bindings = binding_statuses(txn, old.id) if old else []
    _, chosen = choose_members(txn, name, old, spec, principal.scope.members, bindings)
    untried, bound = _untried_counts(txn, old) if old else {}, {each.row.member for each in bindings}
    # The member of the last trial comes first. Its objects may be named after it, and would seem to go otherwise.
    in_order = sorted(chosen.values(), key=lambda each: (untried.get(each.name, math.inf), each.name))
    labels = {each.name: each.labels for each in in_order}
    facts = load_facts(txn, labels)
    revision = chart_revision(txn, principal, name, submission)
    has_applied = set(txn.scalars(_HAS_APPLIED, placement=old.id)) if old else set()
    upgrades = _upgrades(txn, revision, labels) if labels.keys() <= has_applied else {}
    candidates = [_Candidate(each, labels[each], facts[each], each in bound, upgrades.get(each)) for each in labels]
    nobody = _Candidate(None, {NAME_LABEL: "member"}, MemberFacts(Cluster(), None, ready=False))
    return submission, revision, candidates or [nobody]


def _untried_counts(txn: Txn, placement: PlacementRow) -> dict[str, int]:
    inventories = inventories_of(txn, placement, load_assignments(txn, placement))
    return {each.row.member: each.untried_count for each in inventories if each.newest_render}


def _upgrades(txn: Txn, revision: ChartRevision, labels: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, int]]:
    """The next Helm revision numbers of each selection's first member, if the trial can be its upgrade."""
    firsts = {revision.contents.selection(labels[name]): name for name in reversed(list(labels))}
    tried, upgrades = {name: labels[name] for name in sorted(firsts.values())[:_MOST_SAMPLES]}, {}
    for member in load_members(txn, revision, tried, None, None) if tried else ():
        current, releases = member.renders.current, set(map(str, revision.release_names(member.labels)))
        if current and current.found is None and releases <= member.installed.keys():
            upgrades[member.name] = {each: member.installed[each] + 1 for each in releases}
    return upgrades


def _stored_chart(txn: Txn, name: str, submission: Submission, position: int) -> ChartFiles:
    """A spec that was read, edited and sent back comes without its charts."""
    its_source, wanted = chart_uses(submission.spec.helm_sources)[position]
    if placement := placement_or_none(txn, name, lock=False):
        uses = chart_uses(load_spec(txn, placement.spec).helm_sources)
        for (source, use), files in zip(uses, charts_of(txn, find_revision(txn, placement)), strict=True):
            if (release_name(source), use.chart, use.version) == (
                release_name(its_source),
                wanted.chart,
                wanted.version,
            ):
                return files
    index = next(n for n, each in enumerate(submission.spec.sources or ()) if each.helm is its_source)
    raise InputError(
        f"sources[{index}] names the chart {wanted.chart}, and the hub fetches none. Send its archive in charts "
        "(charts=bundle.charts in Python), or use fleethub apply -f, which does so."
    )


def _with_sample(
    submission: Submission, trial: ChartTrial, sample: Sequence[Manifest], unmanaged: frozenset[str] = frozenset()
) -> Submission:
    assert submission.charts
    sampled = with_objects(submission.bundle, sample)
    charts = TriedCharts(submission.charts.files, trial, frozenset(map(object_key, sample)), unmanaged, sampled.notes)
    return replace(sampled, archives=submission.archives, charts=charts, record=submission.record)


class _Trial:
    def __init__(self, database: Database, revision: ChartRevision) -> None:
        self._database, self._revision = database, revision
        self._deadline = time.monotonic() + process.caps.cpu_seconds
        values = canonical([each.to_json() for each in revision.described.sources])
        self._reads_member = PREFIX.encode() in values or revision.contents.has_member_sources
        # A hint, which only decides whether an error is refused now or shown for each member later.
        texts = (values, *(chart.text for chart in revision.charts))
        self._names_capabilities = any(word in text for text in texts for word in (b"Capabilities", b"kubeVersion"))
        self._looks_up = False
        """Whether any run so far has called `lookup`."""
        self.renders: dict[str | None, TrialRender] = {}
        """By member."""

    def samples(self, candidates: Sequence[_Candidate]) -> list[tuple[_Candidate, ChartOutput]]:
        """One for each selection that renders. Raises InputError if all members are sure to fail."""
        samples: dict[str, tuple[_Candidate, ChartOutput]] = {}
        failures: list[tuple[_Candidate, InputError]] = []
        in_doubt = False
        for candidate, needed in self._in_turn(candidates):
            if (selection := self._revision.contents.selection(candidate.labels)) in samples:
                continue
            if len(samples) == _MOST_SAMPLES or len(failures) == _MOST_FAILURES or time.monotonic() > self._deadline:
                in_doubt |= needed
                break
            try:
                samples[selection] = candidate, self._render(candidate)
            except (NoAnswerError, MissingFileError):
                in_doubt = True
            except InputError as error:
                if _is_syntax_error(error) and not selection:
                    raise _refusal(error, [candidate]) from None
                failures.append((candidate, error))
                in_doubt |= self._may_differ(candidate, error)
        if failures and not (samples or in_doubt):
            raise _refusal(failures[0][1], [each for each, _ in failures])
        return [samples[selection] for selection in sorted(samples, key=lambda each: (each.count("1"), each))]

    def _in_turn(self, candidates: Sequence[_Candidate]) -> Iterator[tuple[_Candidate, bool]]:
        """First one of each kind, and then those that differ only in their variables or in what a lookup finds.

        The flag says whether it has to fail too before all are taken to fail.
        """
        kinds = defaultdict(list)
        for each in candidates:
            capabilities = each.facts.capabilities if self._names_capabilities else None
            kinds[self._revision.contents.selection(each.labels), capabilities, self._missing_labels(each)].append(each)
        yield from ((alike[0], True) for alike in kinds.values())
        if self._looks_up or self._reads_member:
            yield from ((each, self._looks_up) for alike in kinds.values() for each in alike[1:])

    def _missing_labels(self, candidate: _Candidate) -> str:
        """Which of the labels that the values read it lacks."""
        read = self._revision.described.label_inputs(candidate.labels)
        return str([value is None for each in read for value in each or ()])

    def _may_differ(self, candidate: _Candidate, error: InputError) -> bool:
        """Whether the real render could succeed all the same."""
        if _is_syntax_error(error):
            return False
        unknown = candidate.facts.cluster.apis is None and self._names_capabilities
        sources = self._revision.described.sources
        nobody = candidate.name is None and (self._reads_member or any(each.member_values for each in sources))
        return (unknown and not isinstance(error, LimitError)) or nobody

    def _render(self, candidate: _Candidate) -> ChartOutput:
        """With lookups that find nothing, if that works: then no member is asked, and none has to be there."""
        revision, facts = self._revision, candidate.facts
        references = revision.references(candidate.labels)
        asked = Lookups(self._database, candidate.name if facts.ready else None, revision.namespace_limits)
        try:
            read = read_references(references, revision.contents, candidate.labels, asked)
        except InputError:
            raise NoAnswerError from None
        # What is missing on a member now may be there by its turn, as when another placement brings it.
        if any(read[each.title] is None and not each.optional for each in references):
            raise NoAnswerError

        def every(number: int) -> dict[str, int]:
            return {str(release_name(source)): number for source in revision.described.sources}

        def run(numbers: Mapping[str, int], member: str | None) -> ChartOutput:
            inputs = revision.inputs(candidate.labels, numbers, facts.cluster, read)
            lookups = Lookups(self._database, member, revision.namespace_limits)
            try:
                output = revision.run(inputs, lookups)
            finally:
                self._looks_up |= bool(lookups.used)
            if candidate.name and facts.cluster_uid and member is None and not references:
                self.renders[candidate.name] = TrialRender(
                    member=candidate.name,
                    cluster_uid=facts.cluster_uid,
                    made_at=facts.read_at,
                    inputs=self._database.digest_of(inputs_of(revision, inputs, facts.capabilities)),
                    lookups=list(lookups.used),
                    keys=[object_key(each) for each in output.manifests],
                    output=self._database.digest_of(canonical(output.manifests)),
                    sources=output.sources,
                )
            return output

        if candidate.upgrade and not self._looks_up:
            # An upgrade whose lookups find nothing is one that no member gets, so its outcome is dropped.
            try:
                upgraded = run(candidate.upgrade, None)
                if not self._looks_up:
                    return upgraded
                self.renders.pop(candidate.name, None)
            except InputError as error:
                if isinstance(error, LimitError) or not self._looks_up:
                    raise
        try:
            return run(every(1), None)
        except InputError as error:
            if isinstance(error, LimitError) or not (self._looks_up or candidate.bound):
                raise
            if self._looks_up and not facts.ready:
                if _is_syntax_error(error):
                    raise
                raise NoAnswerError from None
        return run(every(2 if candidate.bound else 1), candidate.name)


def _is_syntax_error(error: InputError) -> bool:
    return str(error).startswith("parse error at (")


def _refusal(error: InputError, members: Sequence[_Candidate]) -> InputError:
    first = next((each.name for each in members if each.name), None)
    where = f"for any member, such as {first}" if first else "for any member"
    return type(error)(f"The chart cannot be rendered {where}:\n{error}")
