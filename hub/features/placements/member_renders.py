"""Rendering charts for someone who asks: for a diff, or for one member's manifests. Nothing is stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import orjson

from fleet_api.errors import InputError
from fleet_api.member_variables import with_name
from fleet_api.models.placements import ReleaseValues, Rendered
from fleet_api.protocol import OrderedRelease
from fleet_api.reasons import Reason
from fleet_api.steps import events_in
from hub.decisions.revisions.charts import Takeover
from hub.decisions.revisions.hooks import releases_of_hooks
from hub.decisions.revisions.overrides import OverrideError
from hub.decisions.revisions.variables import ObjectData
from hub.decisions.scheduling.replicas import replica_shares
from hub.errors import ConflictError, UnsupportedError
from hub.features.access.control import require_control
from hub.features.charts.forecasts import ForecastMember, forecast, load_heirs
from hub.features.charts.helm.process import HelmMissingError
from hub.features.charts.helm.template import Cluster
from hub.features.charts.lookups import NoAnswerError, NotPlacedError
from hub.features.charts.members import Member, load_members
from hub.features.charts.renderer import Renderer
from hub.features.charts.revision import ChartRevision, load_chart_revision
from hub.features.members.selection import choose_members, members_in_doubt, stored_weights
from hub.features.placements.submission import Submission
from hub.features.placements.trial import chart_revision, propose_for_rendering
from hub.principal import Principal
from hub.store import blobs
from hub.store.bindings import binding_statuses
from hub.store.database import Database
from hub.store.forecasts import Forecast
from hub.store.members import find_member
from hub.store.placements import find_placement
from hub.store.revisions import find_revision
from hub.store.secret_values import LookedUp, secret_values_of
from hub.store.transaction import Txn

_RENDER_SECONDS = 30
NOT_RENDERED = "its charts were not rendered in time, or its agent does not answer."


@dataclass
class ChartOutputs:
    by_member: dict[str, bytes | OverrideError] = field(default_factory=dict)
    """A member is missing if it did not answer in time."""
    read: dict[str, ObjectData] = field(default_factory=dict)
    """By member, what its render read for `variables`."""
    notes: list[str] = field(default_factory=list)
    looked_up: LookedUp = field(default_factory=LookedUp)
    """For the renders that are not stored."""
    takeovers: dict[str, Takeover] = field(default_factory=dict)
    """By member, what it has of the releases already. A member that has none of them is missing."""
    installing: dict[str, frozenset[str]] = field(default_factory=dict)
    """By member, the keys of the hooks whose release is at its first revision."""
    forecasts: Mapping[int, Forecast] = field(default_factory=dict)
    releases_of_hooks: dict[str, dict[str, OrderedRelease]] = field(default_factory=dict)
    """By member, and then by the hook's key."""


def outputs_for_diff(
    database: Database, principal: Principal, name: str, submission: Submission, seconds: float
) -> ChartOutputs:
    def prepare(txn: Txn) -> tuple[ChartRevision, list[ForecastMember]] | None:
        if submission.spec.policy.placement_type != "PickN":
            return None
        proposal = propose_for_rendering(txn, principal, name, submission)
        doubted = members_in_doubt(txn, proposal.old, proposal.spec, principal.scope.members, proposal.contents)
        return (chart_revision(txn, principal, name, submission), load_heirs(txn, doubted)) if doubted else None

    def load(txn: Txn) -> tuple[ChartRevision, list[Member]]:
        proposal = propose_for_rendering(txn, principal, name, submission)
        old, revision = proposal.old, chart_revision(txn, principal, name, submission)
        bindings = binding_statuses(txn, old.id) if old else []
        scope = principal.scope.members
        _, chosen = choose_members(
            txn, name, old, proposal.spec, scope, bindings, contents=proposal.contents, forecasts=made
        )
        number = old.revision if old and not proposal.makes_revision else None
        labels = {each.name: each.labels for each in chosen.values()}
        return revision, load_members(txn, revision, labels, number, None)

    if not submission.charts:
        return ChartOutputs()
    prepared = database.read(prepare)
    made = forecast(database, *prepared, seconds) if prepared else {}
    return replace(render_for(database, *database.read(load), seconds), forecasts=made)


def render_for(
    database: Database, revision: ChartRevision, members: Sequence[Member], seconds: float = _RENDER_SECONDS
) -> ChartOutputs:
    renderer, outputs = Renderer(database, revision, is_preview=True), ChartOutputs()
    for member in members:
        row = member.renders.of_this_revision
        if row and row.output and row.given == member.content_digest and not row.error:
            outputs.by_member[member.name] = renderer.outcomes.blob(row.output)
            outputs.read[member.name] = renderer.outcomes.read(row)
            if row.sources:
                sources = renderer.outcomes.sources(row.sources)
                outputs.releases_of_hooks[member.name] = releases_of_hooks(sources)
    try:
        unknown = [each for each in members if each.name not in outputs.by_member]
        for render in chain.from_iterable(renderer.render(unknown, seconds)):
            name, output = render.member.name, render.outcome.output
            failure = OverrideError(name, str(render.outcome.error), render.failure_reason or Reason.RENDER_FAILED)
            outputs.by_member[name] = renderer.outcomes.blob(output) if output else failure
            outputs.looked_up.queries.update(renderer.outcomes.queries(render.outcome.lookups))
            if render.outcome.sources:
                sources = renderer.outcomes.sources(render.outcome.sources)
                outputs.looked_up.add(sources)
                outputs.read[name] = sources.read
                outputs.releases_of_hooks[name] = releases_of_hooks(sources)
                new = {release for release, number in render.releases.items() if number == 1}
                new.difference_update(render.takeover.applied if render.takeover else ())
                # A render that the member keeps may be the one that installed them.
                new -= render.member.installed.keys()
                first = (key for key, release in sources.releases.items() if release in new)
                outputs.installing[name] = frozenset(filter(events_in, first))
            if render.took_over:
                outputs.takeovers[name] = render.takeover or Takeover()
            outputs.notes += [f"{name}: {render.message}"] if render.message else []
        if renderer.errors:
            raise next(iter(renderer.errors.values()))
    except HelmMissingError as error:
        raise UnsupportedError(f"The hub cannot run Helm: {error}") from None
    return outputs


def render_placement(
    database: Database, name: str, member_name: str, reveal_to: Principal | None = None, *, values: bool = False
) -> Rendered:
    """The latest revision as the member gets it, or would if it were selected. `values` needs `reveal_to`."""

    def load(txn: Txn) -> tuple[int, Mapping[str, str], Mapping[str, int], ChartRevision, list[Member]]:
        placement, member = find_placement(txn, name), find_member(txn, member_name)
        if reveal_to:
            require_control(txn, reveal_to, placement)
            reveal_to.require_members([member.name])
        row, bindings = find_revision(txn, placement), binding_statuses(txn, placement.id)
        share = replica_shares(row.replicas, stored_weights(bindings)).get(member.name, {})
        revision, labels = load_chart_revision(txn, row), with_name(member.labels, member.name)
        if not row.charts:
            return row.number, labels, share, revision, []
        members = load_members(txn, revision, {member.name: labels}, row.number, row.rollback)
        if all(each.row.member != member.name for each in bindings):
            members = [replace(each, may_look_up=False) for each in members]
        return row.number, labels, share, revision, members

    number, labels, share, revision, members = database.read(load)
    contents, outputs = revision.contents, ChartOutputs()
    if values and not (contents.charts and contents.charts.sources):
        raise ConflictError(f"{name} has no chart, so it has no values.")
    try:
        if values:
            inputs = revision.inputs(labels, {}, Cluster(), Renderer(database, revision).read(members[0]))
            merged = [
                ReleaseValues(
                    release=each.name, namespace=each.namespace, values=each.values, settings=[*each.settings]
                )
                for each in inputs.releases
            ]
            return Rendered(revision=number, cluster_name=member_name, manifests=[], values=merged)
        if members:
            outputs = render_for(database, revision, members)
            output = outputs.by_member.get(member_name)
            if not isinstance(output, bytes):
                raise output or ConflictError(f"{member_name}: {NOT_RENDERED}")
            contents = contents.with_render(output, database.digest_of, outputs.read.get(member_name))
        work = contents.build(member_name, labels, share, database.digest_of)
    except NotPlacedError:
        raise ConflictError(f"{name} is not on {member_name}, so nothing may be looked up there for it.") from None
    except NoAnswerError as error:
        raise ConflictError(str(error)) from None
    except OverrideError as error:
        raise InputError(str(error)) from None
    digests = [ref.digest for ref in work.objects.values()]
    stored = {**database.read(blobs.read, set(digests) - work.new_blobs.keys()), **work.new_blobs}
    manifests = [orjson.loads(stored[digest]) for digest in digests]
    if not reveal_to:
        secrets = database.read(secret_values_of, revision.placement_id, looked_up=outputs.looked_up)
        manifests = [secrets.mask_manifest(manifest) for manifest in manifests]
    return Rendered(revision=number, cluster_name=member_name, manifests=manifests)
