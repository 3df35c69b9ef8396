"""Asking each member to dry-run a previewed change, and adding the answers to its diff."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import orjson

from fleet_api.identity import Identity
from fleet_api.member_requests import PreviewResult
from fleet_api.models.operations import DiffGroup, DryRun, DryRunFailure, HookRun
from fleet_api.models.resources import ResourceRef
from fleet_api.protocol import CUT_OVER_VERSION
from fleet_api.reasons import known_reason
from fleet_api.steps import events_in, shows_install
from hub.decisions.revisions.contents import BuiltObjects
from hub.decisions.revisions.hooks import hooks_of_revision
from hub.features.members import requests
from hub.features.placements.preview import Previewed
from hub.store import blobs
from hub.store.member_messages import MessageMasker
from hub.store.secret_values import masker_for_secrets
from hub.store.transaction import Txn


def ask_for_dry_runs(txn: Txn, previewed: Previewed, timeout: float) -> dict[int, str]:
    bodies: dict[str, str] = {}
    for names, work in previewed.works:
        # A hook replaces its earlier object, so a dry run against that one would predict nothing.
        plain = [ref for key, ref in work.objects.items() if not events_in(key)]
        manifests = [orjson.Fragment(previewed.manifests[ref.digest]) for ref in plain]
        bodies |= dict.fromkeys(names, blobs.put_value(txn, {**previewed.request.to_json(), "manifests": manifests}))
    return requests.ask(txn, "Preview", bodies, timeout)


def add_dry_runs(previewed: Previewed, answers: Mapping[str, bytes]) -> None:
    works = {name: work for names, work in previewed.works for name in names}
    results = {
        member: _masked(PreviewResult.model_validate_json(answer), previewed, works[member])
        for member, answer in answers.items()
    }
    hooks = {
        member: _hooks_of_cut_over(works[member], result, is_install=member in previewed.installing)
        for member, result in results.items()
    }
    previewed.diff.groups = [part for group in previewed.diff.groups for part in _with_adoptions(group, results, hooks)]
    previewed.diff.dry_runs = [
        DryRun(
            cluster_name=member,
            answered=member in results,
            unchecked_count=(result := results.get(member, PreviewResult())).unchecked,
            takeovers=result.takeovers,
            reconcilers=result.reconcilers,
            agent_too_old=bool(result.takeovers) and result.protocol_version < CUT_OVER_VERSION,
            failures=[DryRunFailure(**dict(each), remedy=known_reason(each.reason).remedy) for each in result.failures],
        )
        for member in sorted(name for names, _ in previewed.works for name in names)
    ]


def _hooks_of_cut_over(work: BuiltObjects, result: PreviewResult, *, is_install: bool) -> list[HookRun] | None:
    """The hooks that the agent runs in taking over from Flux or Argo CD. None if they are as the hub predicted."""
    takeovers = [each for each in result.takeovers if shows_install(each.identity.key)]
    if not any(each.from_gitops for each in takeovers):
        return None
    if sum(each.changes_nothing for each in takeovers) == sum(map(shows_install, work.objects)):
        return []
    return hooks_of_revision(work.objects, "Upgrade", work.releases_of_hooks) if is_install else None


def _with_adoptions(
    group: DiffGroup, results: Mapping[str, PreviewResult], hooks: Mapping[str, list[HookRun] | None]
) -> list[DiffGroup]:
    """The group, split by which of its new objects the members turned out to have already, and so by their hooks."""
    new = {each.identity for each in group.changes if each.action == "Create" and not each.adopts}
    members = defaultdict(list)
    for member in group.members:
        takeovers = results[member].takeovers if member in results else []
        runs = hooks.get(member)
        adopted = frozenset(new.intersection(each.identity for each in takeovers))
        members[adopted, None if runs is None else len(runs)].append(member)
    parts = []
    for (adopted, _), names in members.items():
        changes = [
            each.model_copy(update={"adopts": True}) if each.identity in adopted else each for each in group.changes
        ]
        runs = hooks.get(names[0])
        update = {"members": names, "changes": changes, "hooks": group.hooks if runs is None else runs}
        parts.append(group.model_copy(update=update))
    return parts or [group]


def _masked(result: PreviewResult, previewed: Previewed, work: BuiltObjects) -> PreviewResult:
    """Hide the placement's secret values in a dry run's result. An agent hides only those of the Secret at hand."""
    if not (result.failures or result.takeovers):
        return result
    # An agent drops the namespace of an object whose kind has none.
    named = {(each.kind, each.name) for each in (*result.failures, *result.takeovers)}
    manifests = defaultdict(list)
    for key, ref in work.objects.items():
        if (identity := Identity.parse(key)).is_secret or (identity.kind, identity.name) in named:
            manifests[identity.kind, identity.name].append(orjson.loads(previewed.manifests[ref.digest]))
    secrets = masker_for_secrets(each for (kind, _), alike in manifests.items() if kind == "Secret" for each in alike)

    def masker(ref: ResourceRef) -> MessageMasker:
        own = manifests.get((ref.kind, ref.name))
        return MessageMasker(
            ref.identity, previewed.secrets, secrets, previewed.secrets.of_object(*own) if own else None
        )

    for failure in result.failures:
        failure.message = masker(failure).text(failure.message)
    for takeover in result.takeovers:
        takeover.fields = list(map(masker(takeover).field, takeover.fields))
    return result
