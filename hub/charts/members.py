"""What a render needs to know of a member: its facts, and the renders that it has had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_api.models.placements import Rollback
from hub.charts.revision import ChartRevision
from hub.helm.template import Cluster, Release
from hub.rendering.contents import canonical
from hub.store.charts import load_apis
from hub.store.members import MemberLease, presence_now
from hub.store.rows import Projection
from hub.store.schema import BindingRow, MemberRow, RenderRow
from hub.store.transaction import Txn, chunks


class _Facts(MemberLease):
    kubernetes_version = MemberRow.kubernetes_version
    apis = MemberRow.apis
    cluster_uid = MemberRow.cluster_uid


class _Bound(Projection):
    id = BindingRow.id
    member = MemberRow.name
    rendered_revision = BindingRow.rendered_revision
    installed = BindingRow.installed


@dataclass(frozen=True)
class MemberFacts:
    cluster: Cluster
    apis_digest: str | None
    ready: bool
    """Its agent is there, and has sent its facts."""
    cluster_uid: str | None = None
    read_at: float = 0


def inputs_of(revision: ChartRevision, releases: Sequence[Release], facts: MemberFacts) -> bytes:
    """All that Helm is given, but for lookups."""
    counted = revision.described.trial.reads.release_revision
    given = [vars(each if counted else replace(each, revision=min(each.revision, 2))) for each in releases]
    fixed = [revision.charts_digest, revision.namespace_limits, sorted(revision.contents.listed)]
    return canonical([[*fixed, facts.cluster.kubernetes_version, facts.apis_digest], given])


def load_facts(txn: Txn, names: Collection[str]) -> dict[str, MemberFacts]:
    return {
        row.name: MemberFacts(
            Cluster(row.kubernetes_version, load_apis(txn, row.apis)),
            row.apis,
            presence_now(txn, row).state == "Ready" and row.kubernetes_version is not None,
            row.cluster_uid,
            txn.now,
        )
        for some in chunks(names)
        for row in txn.rows(_Facts.query().where(MemberRow.name.in_(some)))
    }


@dataclass(frozen=True)
class Member:
    name: str
    labels: Mapping[str, str]
    given: str
    """As the column of a render."""
    installed: bool = False
    held: RenderRow | None = None
    """The render of the revision that it has."""
    same_revision: RenderRow | None = None
    """An earlier render of the revision that is being rendered."""
    restored: RenderRow | None = None
    """For a rollback: what the member had of the same content."""
    gone_back_to: RenderRow | None = None
    """For a rollback: its render of the restored revision, which may be for other labels or limits."""


def load_members(
    txn: Txn,
    revision: ChartRevision,
    labels: Mapping[str, Mapping[str, str]],
    number: int | None,
    rollback: Rollback | None,
) -> list[Member]:
    """`labels` names the members. `number` is None for a revision that has not been stored."""
    bound, renders = dict[str, _Bound](), defaultdict[int, dict[int, RenderRow]](dict)
    for names in chunks(labels) if revision.placement_id else ():
        own = BindingRow.placement_id == revision.placement_id, MemberRow.name.in_(names)
        bound |= {row.member: row for row in txn.rows(_Bound.query().join_from(BindingRow, MemberRow).where(*own))}
        theirs = RenderRow.query().join_from(RenderRow, BindingRow).join_from(BindingRow, MemberRow).where(*own)
        for render in txn.rows(theirs.where(RenderRow.output.is_not(None)).order_by(RenderRow.revision.desc())):
            renders[render.binding_id][render.revision] = render
    members = []
    for name, its_labels in labels.items():
        inputs = [revision.described.content, revision.namespace_limits, revision.contents.label_inputs(its_labels)]
        given = txn.digest_of(canonical(inputs))
        if (binding := bound.get(name)) is None:
            members.append(Member(name, its_labels, given))
            continue
        had = renders[binding.id]
        held, same = had.get(binding.rendered_revision or 0), had.get(number or 0)
        target = had.get(rollback.to_revision) if rollback else None
        earlier = (held, target, *had.values())
        alike = (each for each in earlier if each and each.given == given and not each.failure_reason)
        restored = next(alike, None) if rollback and not same else None
        members.append(Member(name, its_labels, given, binding.installed, held, same, restored, target))
    return members
