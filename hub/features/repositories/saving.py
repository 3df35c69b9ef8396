"""What a sync does to placements in SQL. Each is saved in one transaction with the record of its files."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import select

from fleet_api.client.submissions import placement_body
from fleet_api.decrypted import variants_of
from fleet_api.errors import FleethubError, InputError, LimitError
from fleet_api.models.commits import Commit
from fleet_api.steps import object_key
from fleet_api.variants import encode_variants
from fleet_sources.manifests.prepare import Bundle
from fleet_sources.trees.tree import Definition
from hub.decisions.revisions.credit import Credit
from hub.decisions.revisions.refs import canonical
from hub.decisions.status.removals import RemovalState
from hub.errors import ConflictError, ForbiddenError, RolledBackError, UnsupportedError
from hub.features.access.approvals import has_restricted_approval
from hub.features.access.managers import principal_of
from hub.features.placements.decrypted import learn_decrypted
from hub.features.placements.submission import Submission, read_submission
from hub.features.placements.submit import Submitted, may_remove, store
from hub.features.placements.trial import try_charts
from hub.features.repositories.entries import Outcome, Reading, audited, save_entries
from hub.features.repositories.runs import LONGEST_WAIT_SECONDS, Run
from hub.store.database import Database
from hub.store.placements import confirm_of, has_waiting_change, load_spec, next_generation, placement_or_none
from hub.store.rows import Values
from hub.store.schema import PlacementRow, RepositoryRow, TreeEntryRow
from hub.store.sets import among
from hub.store.transaction import Txn

_LOCK_NAMED = PlacementRow.query().where(among(PlacementRow.name, "names"))
_LOCK_NAMED = _LOCK_NAMED.order_by(PlacementRow.id).with_for_update(key_share=True)


class RefusedByStateError(FleethubError):
    """The files are sound, but the hub's present state stands against them."""


@dataclass(frozen=True)
class Prepared:
    """A placement that has been read and tried, and is ready to be saved."""

    reading: Reading
    credit: Credit
    bundle: Bundle
    digest: str
    submission: Submission | None
    """None if the placement has this content already."""


def learn_from(database: Database, run: Run, definition: Definition) -> None:
    """Record what SOPS decrypts in files that have not changed. Nothing is submitted, so no member gets anything."""
    name, bundle = definition.name(), definition.read()

    def learn(txn: Txn) -> None:
        repository, placement = run.lock(txn), placement_or_none(txn, name, lock=True)
        if placement and placement.repository == repository.name:
            learn_decrypted(txn, placement, bundle.manifests, bundle.spec)

    database.write(learn)


def start_commit(txn: Txn, run: Run) -> None:
    """Marks the repository as incomplete, so that a sync which dies halfway is redone even if the ref goes back."""
    txn.update(RepositoryRow, {run.lock(txn).id: {RepositoryRow.complete: False}})


def prepare(database: Database, run: Run, reading: Reading, synced: str | None) -> Prepared:
    """Reads a placement and tries its charts, with no transaction open. `synced` is the digest that it has now."""
    name, file, bundle = str(reading.name), reading.definition.file, reading.definition.read()
    digest = database.digest_of(_essence(bundle, run.repository))
    credit = reading.credit()
    if digest == synced:
        return Prepared(reading, credit, bundle, digest, None)
    try:
        submission = read_submission(name, canonical(placement_body(bundle.manifests, bundle.spec, bundle.charts)))
        submission = try_charts(database, principal_of(run.repository), name, submission)
    except LimitError as error:
        raise LimitError(f"{file}: {error}") from None
    except (InputError, ForbiddenError) as error:
        raise InputError(f"{file}: {error}") from None
    except UnsupportedError as error:
        raise RefusedByStateError(f"{file}: {error}") from None
    return Prepared(reading, credit, bundle, digest, replace(submission, credit=credit))


def save_alone(database: Database, run: Run, prepared: Prepared, unsaved: Collection[str]) -> None:
    """As `save`, with errors that name the file."""
    name, file = prepared.reading.name, prepared.reading.definition.file
    try:
        database.write(save, run, [prepared], unsaved)
    except ForbiddenError as error:
        raise InputError(f"{file}: {error}") from None
    except RolledBackError:
        cause = f"this content failed before and was rolled back. Change it, or run fleethub rollback {name} --to N."
        raise InputError(f"{file}: {cause}") from None
    except (InputError, ConflictError) as error:
        raise RefusedByStateError(f"{file}: {error}") from None


def _essence(bundle: Bundle, repository: RepositoryRow) -> bytes:
    """The part of a bundle that decides whether it is submitted again.

    A move, a new comment, or encrypting the same values again leaves it the same, and so undoes no rollback.
    """
    body = placement_body(sorted(bundle.manifests, key=canonical), None, bundle.charts)
    spec = bundle.spec and bundle.spec.essence()
    if variants := variants_of(bundle.manifests):
        body["variants"] = encode_variants(
            each._replace(manifests=sorted(each.manifests, key=object_key)) for each in variants
        )
    return canonical([body, spec, repository.scope.to_json()])


def save(txn: Txn, run: Run, batch: Sequence[Prepared], unsaved: Collection[str]) -> None:
    """Saves these placements, or none. `unsaved` has those of the commit that may not have been saved yet."""
    repository, changes = run.lock(txn), dict[int, Values]()
    stored = {row.name: row for row in txn.rows(_LOCK_NAMED, names=[each.reading.name for each in batch])}
    for each in batch:
        name = str(each.reading.name)
        old = stored.get(name)
        if old and (old.repository, old.synced) == (repository.name, each.digest):
            # The same values may be encrypted now.
            learn_decrypted(txn, old, each.bundle.manifests, each.bundle.spec)
            continue
        if each.submission is None:
            raise ConflictError(f"{name} was changed meanwhile.")
        submitted = _submit(txn, repository, name, old, each.submission)
        columns: Values = {PlacementRow.repository: repository.name, PlacementRow.synced: each.digest}
        if _awaits_rest(txn, old, each.submission, submitted, unsaved):
            columns = {**columns, PlacementRow.awaits_change_until: txn.now + LONGEST_WAIT_SECONDS}
        elif submitted.result == "Changed":
            columns = {**columns, PlacementRow.awaits_change_until: None}
        changes[submitted.placement.id] = columns
    txn.update_guarded(PlacementRow, changes)
    save_entries(
        txn, run, [Outcome(each.reading, each.credit, {TreeEntryRow.submitted: each.digest}) for each in batch]
    )


def _submit(
    txn: Txn, repository: RepositoryRow, name: str, old: PlacementRow | None, submission: Submission
) -> Submitted:
    principal, logged_before = principal_of(repository), len(txn.logged)
    if old:
        # One that has left its repository's tree may move to another.
        if old.repository not in (None, repository.name) and old.deleted_at is None:
            raise ConflictError(
                f"{name} is managed by the repository {old.repository}. Rename it, or take it out of that one."
            )
        if old.repository != repository.name:
            txn.log("Adopted", f"The repository {repository.name} manages it.", actor=principal.name, placement=name)
    submitted = store(txn, principal, name, submission)
    if submitted.result != "Created" and old is None:
        # Perhaps by another repository.
        raise ConflictError(f"{name} was created meanwhile.")
    if logged := txn.logged[logged_before:]:
        audited(repository, "apply_placement", name).record(txn, "Succeeded", " ".join(logged[:10]))
    return submitted


def _awaits_rest(
    txn: Txn, old: PlacementRow | None, submission: Submission, submitted: Submitted, unsaved: Collection[str]
) -> bool:
    """Whether a change must not be rolled out before the rest of the commit has been saved.

    An object that it drops may be moving to another placement, and one that it depends on may be about to change.
    """
    if submitted.result == "Unchanged" or all(name == submitted.placement.name for name in unsaved):
        return False
    if any(name in unsaved for name in submission.spec.dependency_names):
        return True
    if old is None:
        return False
    return has_waiting_change(old) or may_remove(txn, old, submission, submitted.impact)


def departed(txn: Txn, run: Run) -> list[str]:
    """The placements that have left the tree. None has, while a file whose name is unknown could be any of them."""
    repository = run.lock(txn)
    named = set(txn.scalars(select(TreeEntryRow.name).where(TreeEntryRow.repository_id == repository.id)))
    live = PlacementRow.repository == repository.name, PlacementRow.deleted_at.is_(None)
    return [] if None in named else sorted(set(txn.scalars(select(PlacementRow.name).where(*live))) - named)


def withdraw(txn: Txn, run: Run, name: str, commit: Commit | None) -> None:
    """Starts deleting a placement. Its objects and its history are held until that is confirmed."""
    repository, placement = run.lock(txn), placement_or_none(txn, name, lock=True)
    if placement and placement.repository == repository.name and placement.deleted_at is None:
        if has_restricted_approval(txn, placement):
            # A later commit could bring it back without the approval.
            return
        spec = load_spec(txn, placement.spec)
        holds = confirm_of(placement, spec) != "Never"
        removal = (placement.removal or RemovalState()).model_copy(update={"holds_history": holds})
        leaving: Values = {PlacementRow.deleted_at: txn.now, PlacementRow.synced: None, PlacementRow.removal: removal}
        next_generation(txn, placement, spec, leaving)
        message = "It has left the repository." + (f" Commit {commit}" if commit else "")
        txn.log("PlacementDeleting", message, actor=principal_of(repository).name, placement=name)
        audited(repository, "delete_placement", name).record_change(txn)
