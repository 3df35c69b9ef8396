"""What submitting a draft would change, member by member."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from sqlalchemy import select

from fleet_api.identity import Identity
from fleet_api.models.operations import Diff, DiffGroup
from hub.rendering.errors import OverrideError
from hub.services.access.caller import Caller
from hub.services.placements.bindings import load_standings
from hub.services.placements.changes import object_changes, spec_changes
from hub.services.placements.contents import Contents, Tailored, contents_of, replica_shares, tailor_contents
from hub.services.placements.decisions import choose_members, stored_weights, weigh
from hub.services.placements.draft import Draft
from hub.services.placements.impact import predict
from hub.services.placements.lookup import find_revision, load_spec, placement_or_none, require_control
from hub.services.placements.revisions import content_digest
from hub.services.placements.submit import novelty, refuse_cycle
from hub.store.keys import identity_of
from hub.store.schema import bindings, members, resources
from hub.store.transaction import Record, Txn

_NOTHING = Tailored({}, {})


@dataclass
class Forecast:
    diff: Diff
    works: list[tuple[list[str], Tailored]] = field(default_factory=list)
    """What would be sent, with the members that would get it."""
    contents: dict[str, bytes] = field(default_factory=dict)
    """The manifests that those works name, by digest."""


def forecast(txn: Txn, caller: Caller, name: str, draft: Draft) -> Forecast:
    draft.require_scope(caller, name)
    placement = placement_or_none(txn, name)
    if placement:
        require_control(txn, caller, placement)
    draft = draft.unmasked(txn, placement)
    refuse_cycle(txn, name, draft.spec.depends_on)
    spec, old_spec = draft.spec, load_spec(txn, placement.spec) if placement else None
    standings = load_standings(txn, placement.id) if placement else []
    current = {each.row.member for each in standings if each.selected}
    choice, candidates = choose_members(txn, name, placement, spec, caller.scope.members, standings)
    notes = [*draft.notes, *([] if choice.fulfilled else [choice.message])]
    if current and not (choice.selected or choice.fulfilled):
        notes.append("With no member selected, the copies that are running would stay as they are.")
        current = set()
    chosen = {each.name: each for each in candidates.values()}
    shares = replica_shares(draft.replicas, weigh(spec, list(chosen.values()), stored_weights(standings), old_spec))

    contents = draft.contents(txn)
    content = content_digest(txn, contents, spec)
    latest = find_revision(txn, placement, placement.revision) if placement else None
    diff = Diff(
        changed=novelty(txn, caller, placement, draft, content)[1],
        spec_changes=spec_changes(old_spec, spec) if old_spec else [],
        members_gained=sorted(choice.selected - current),
        members_lost=sorted(current - choice.selected),
        skipped=draft.skipped,
        notes=notes,
    )
    diff.changed |= choice.selected != current
    if placement:
        impact = predict(txn, placement, spec, contents, caller.scope.members)
        diff.generation, diff.selection, diff.removal = placement.generation, impact.selection, impact.removal
    if placement and content in placement.rejected:
        diff.notes.append("This content was rolled back before, so applying it needs --allow-rolled-back.")
    result = Forecast(
        diff, contents={contents.entries[key].digest: each.content for key, each in draft.objects.items()}
    )

    before = _held(txn, placement) if placement else {}
    adopted = _adopted(txn, placement) if placement else {}
    alike: dict[object, tuple[list[str], Tailored, Tailored]] = {}
    for member in sorted({*chosen, *current}):
        old, new = before.get(member, _NOTHING), _NOTHING
        if member in chosen:
            try:
                new = tailor_contents(txn, contents, member, chosen[member].labels, shares.get(member, {}))
            except OverrideError as error:
                _join_group(diff, DiffGroup(members=[member], error=error.cause))
                continue
        signature = tuple(old.entries.values()), tuple(new.entries.values()), adopted.get(member)
        alike.setdefault(signature, ([], old, new))[0].append(member)
    for names, old, new in alike.values():
        result.contents |= {**old.new_blobs, **new.new_blobs}
        if changes := object_changes(txn, old.entries, new.entries, result.contents, adopted.get(names[0], ())):
            _join_group(diff, DiffGroup(members=names, changes=changes))
        if new.entries:
            result.works.append((names, new))
    if not chosen and not current:
        stored = contents_of(txn, latest).entries if latest else {}
        if changes := object_changes(txn, stored, contents.entries, result.contents):
            diff.groups.append(DiffGroup(members=[], changes=changes))
    return result


def _join_group(diff: Diff, new: DiffGroup) -> None:
    for group in diff.groups:
        if (group.error, group.changes) == (new.error, new.changes):
            group.members = sorted([*group.members, *new.members])
            return
    diff.groups.append(new)


def _held(txn: Txn, placement: Record) -> dict[str, Tailored]:
    """What each member has been sent."""

    @cache
    def contents(number: int) -> Contents:
        return contents_of(txn, find_revision(txn, placement, number))

    held = {}
    query = select(bindings, members.c.name, members.c.labels.label("current")).join_from(bindings, members)
    sent = bindings.c.placement_id == placement.id, bindings.c.rendered_revision.is_not(None), ~bindings.c.withdrawn
    for row in txn.all(query.where(*sent)):
        try:
            labels = row.current if row.labels is None else row.labels
            held[row.name] = tailor_contents(txn, contents(row.rendered_revision), row.name, labels, row.replicas)
        except OverrideError:
            held[row.name] = Tailored(contents(row.rendered_revision).entries, {})
    return held


def _adopted(txn: Txn, placement: Record) -> dict[str, frozenset[Identity]]:
    found = defaultdict(set)
    query = select(members.c.name, resources.c.key).select_from(resources.join(bindings).join(members))
    for member, key in txn.all(query.where(bindings.c.placement_id == placement.id, resources.c.origin == "Adopted")):
        found[member].add(identity_of(key))
    return {member: frozenset(identities) for member, identities in found.items()}
