"""Creating or replacing a placement."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from sqlalchemy import delete, insert, select

from fleet_api.errors import InputError
from fleet_api.models.placements import ApplyResult
from fleet_api.models.removals import Impact
from fleet_api.wording import count
from hub.errors import ConflictError, StaleError
from hub.services.access.caller import Caller
from hub.services.placements.draft import Draft
from hub.services.placements.impact import predict
from hub.services.placements.lookup import find_revision, load_spec, placement_or_none, require_control
from hub.services.placements.policies import record_policy
from hub.services.placements.revisions import add_revision, advance, content_digest
from hub.services.placements.views import placement_view
from hub.store import blobs
from hub.store.schema import dependencies, placements
from hub.store.transaction import Lock, Record, Txn


def submit(
    txn: Txn, caller: Caller, name: str, draft: Draft, *, if_match: str | None = None, allow_rolled_back: bool = False
) -> ApplyResult:
    draft.require_scope(caller, name)
    old = placement_or_none(txn, name, lock=True)
    if old:
        require_control(txn, caller, old)
    require_match(name, old, if_match)
    draft = draft.unmasked(txn, old)
    contents = draft.contents(txn)
    content = content_digest(txn, contents, draft.spec)
    limited = caller.scope.namespaces is not None

    revised, changed = novelty(txn, caller, old, draft, content)
    impact = Impact()
    result: Literal["Created", "Changed", "Unchanged"]
    if old is None:
        result, placement = "Created", _create(txn, caller, name, draft)
    elif changed:
        if revised and content in old.rejected and not allow_rolled_back:
            raise ConflictError(
                f"This content failed before and was rolled back; see fleethub history {name}. Change it, or insist "
                "with --allow-rolled-back (allowRolledBack=true)."
            )
        columns = {"revision": old.revision + revised, "rejected": [each for each in old.rejected if each != content]}
        columns |= {"member_scope": caller.scope.members, "deleted_at": None, "abandon": False}
        columns["confirm"] = draft.spec.strategy.delete_strategy.confirm or old.confirm
        impact = predict(txn, old, draft.spec, contents, caller.scope.members)
        result, placement = "Changed", advance(txn, old, draft.spec, **columns)
    else:
        result, placement = "Unchanged", old

    if revised:
        add_revision(txn, placement, draft, contents, author=caller.name, namespaced_only=limited)
    if result != "Unchanged":
        _record_dependencies(txn, placement, draft.spec.depends_on)
        record_policy(txn, old, placement, draft.spec, caller.name)
        what = f"Revision {placement.revision} has {count(len(draft.objects), 'object')}."
        txn.log(f"Placement{result}", what if revised else "The spec changed.", actor=caller.name, placement=name)
    view = placement_view(txn, placement, show_secrets=False)
    return ApplyResult(**dict(view), **dict(impact), result=result, skipped=draft.skipped, notes=draft.notes)


def novelty(txn: Txn, caller: Caller, old: Record, draft: Draft, content: str) -> tuple[bool, bool]:
    """Whether submitting the draft makes a revision, and whether it changes anything."""
    # Applying again what is being deleted brings it back, through a rollout of its own.
    current = find_revision(txn, old, old.revision) if old and old.deleted_at is None else None
    limited = caller.scope.namespaces is not None
    revised = current is None or (current.content, current.namespaced_only) != (content, limited)
    return revised, revised or old.member_scope != caller.scope.members or load_spec(txn, old.spec) != draft.spec


def require_match(name: str, placement: Record, if_match: str | None) -> None:
    if if_match is None:
        return
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    if placement is None:
        raise StaleError(f"If-Match was given, but there is no placement named {name}.")
    if not tags & {"*", str(placement.generation)}:
        raise StaleError(f"{name} has changed: it is at generation {placement.generation}. Read it and try again.")


def _create(txn: Txn, caller: Caller, name: str, draft: Draft) -> Record:
    row = {"name": name, "created_at": txn.now, "generation": 1, "revision": 1, "member_scope": caller.scope.members}
    row["confirm"] = draft.spec.strategy.delete_strategy.confirm
    created = insert(placements).values(**row, spec=blobs.put_value(txn, draft.spec.to_json()))
    placement = txn.first(created.returning(placements))
    txn.request("placement", [placement.id], replan=True)
    return placement


def _record_dependencies(txn: Txn, placement: Record, needs: Sequence[str]) -> None:
    txn.execute(delete(dependencies).where(dependencies.c.placement_id == placement.id))
    if needs:
        txn.lock(Lock.DEPEND)
        refuse_cycle(txn, placement.name, needs)
        txn.insert(dependencies, [{"placement_id": placement.id, "needs": name} for name in set(needs)])


def refuse_cycle(txn: Txn, name: str, needs: Sequence[str]) -> None:
    graph = defaultdict(list)
    for dependent, needed in txn.all(
        select(placements.c.name, dependencies.c.needs).join_from(dependencies, placements)
    ):
        graph[dependent].append(needed)
    try:
        TopologicalSorter({**graph, name: needs}).prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise InputError(f"dependsOn would make a cycle: {cycle}. Remove one of these dependencies.") from None
