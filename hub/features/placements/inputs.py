"""Remembering which files a placement was applied from, and answering for an apply of the same files.

The hub cannot check that a record is true of its submission. So a record counts only for the credential that sent it:
otherwise one deployer could place anything, and have it pass for what is in git. Its digest is keyed, is never given
out, and also covers all on the hub's side that could make the same input a change.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import accumulate

import orjson
from sqlalchemy import select

from fleet_api.base import Model
from fleet_api.masking import MASK
from fleet_api.models.inputs import InputReads, UnchangedInput
from fleet_api.models.placements import Skipped
from fleet_runtime.code_digest import code_digest
from hub.decisions.revisions.refs import canonical
from hub.errors import ForbiddenError
from hub.features.access.control import narrow_to_placement, require_control
from hub.features.placements.kept_values import has_placeholders
from hub.features.placements.submission import Submission
from hub.features.placements.submit import require_within_scope, strategy_notes
from hub.features.placements.views import placement_view
from hub.principal import Principal
from hub.store import blobs
from hub.store.engine import insert_or_replace
from hub.store.placements import load_spec, placement_or_none
from hub.store.schema import BlobRow, InputRow, PlacementRow
from hub.store.sets import among
from hub.store.transaction import Txn

# Now, while the files are those that this process runs.
_CODE = code_digest("fleet_api", "fleet_sources", "hub")
_MOST_BYTES_READ = 32 * 2**20
_RECORDS = (
    select(InputRow.key, InputRow.placement_id, InputRow.digest, InputRow.details, BlobRow.size)
    .join_from(InputRow, BlobRow)
    .where(among(InputRow.key, "keys"))
    .order_by(InputRow.recorded_at)
)
_PLACEMENTS = PlacementRow.query().where(among(PlacementRow.id, "ids"))


class _Details(Model):
    """What is needed to answer in the submission's place."""

    reads: list[str]
    summary: str
    members: list[str]
    namespaces: list[str]
    has_stages: bool
    skipped: list[Skipped]
    notes: list[str]


class _Stored(Model):
    placement_id: int
    digest: str
    details: _Details


def remember_input(txn: Txn, principal: Principal, credential: str, name: str, submission: Submission) -> None:
    """Stores the record of a submission that this transaction has accepted, if it has one."""
    record, spec = submission.record, submission.spec
    # What stands for a stored value may mean something else the next time.
    if record is None or has_placeholders(submission) or orjson.dumps(MASK)[1:-1] in canonical(spec.to_json()):
        return
    if (placement := placement_or_none(txn, name)) is None:
        return
    details = _Details(
        reads=record.reads,
        summary=record.summary,
        members=spec.policy.cluster_names,
        namespaces=submission.namespaces,
        has_stages=bool(spec.strategy.stages),
        skipped=submission.skipped,
        notes=list(submission.charts.notes_when_unchanged) if submission.charts else submission.notes,
    )
    values = {
        "key": _stored_key(txn, credential, record.key),
        "digest": _stored_digest(txn, principal, placement, record.digest),
        "details": blobs.put(txn, [canonical(details.to_json())])[0],
        "recorded_at": txn.now,
    }
    txn.execute(insert_or_replace(txn.dialect, InputRow.__table__, tuple(values)), placement_id=placement.id, **values)


def list_reads(txn: Txn, credential: str, keys: Collection[str]) -> InputReads:
    return InputReads(reads={key: each.details.reads for key, each in _load(txn, credential, keys).items()})


def find_unchanged(
    txn: Txn, principal: Principal, credential: str, digests: Mapping[str, str], *, with_status: bool
) -> dict[str, UnchangedInput]:
    """The inputs for which `submit` would answer Unchanged, by key. It leaves any refusal to `submit`."""
    stored, unchanged = _load(txn, credential, digests), {}
    placements = {row.id: row for row in txn.rows(_PLACEMENTS, ids=[each.placement_id for each in stored.values()])}
    for key, record in stored.items():
        placement, details = placements.get(record.placement_id), record.details
        # A change to a repository's placement is refused, or else has to be noted for that repository.
        if placement is None or placement.deleted_at is not None or placement.repository is not None:
            continue
        author = _author(txn, principal, placement, details)
        if (
            author is None
            or placement.awaits_change_until
            or record.digest != _stored_digest(txn, author, placement, digests[key])
        ):
            continue
        warnings = strategy_notes(txn, load_spec(txn, placement.spec).strategy) if details.has_stages else []
        unchanged[key] = UnchangedInput(
            name=placement.name,
            revision=placement.revision,
            skipped=details.skipped,
            notes=details.notes + warnings,
            summary=details.summary,
            placement=placement_view(txn, placement) if with_status or placement.removal else None,
        )
    return unchanged


def _author(txn: Txn, principal: Principal, placement: PlacementRow, details: _Details) -> Principal | None:
    """The caller with the rights that a submission would be made under, or None if it would be refused."""

    def check(each: Principal) -> None:
        require_within_scope(each, placement.name, details.members, details.namespaces)

    if principal.other_rights:
        principal = narrow_to_placement(txn, principal, placement.name).narrowed(check)
    try:
        check(principal)
        require_control(txn, principal, placement)
    except ForbiddenError:
        return None
    return principal


def _load(txn: Txn, credential: str, keys: Collection[str]) -> dict[str, _Stored]:
    """The newest record for each key. An input that has been given another placement's name has several."""
    asked = {_stored_key(txn, credential, key): key for key in keys}
    rows = list({row[0]: row for row in txn.tuples(_RECORDS, keys=list(asked))}.values())
    totals = accumulate(size for *_, size in rows)
    rows = [row for row, total in zip(rows, totals, strict=True) if total <= _MOST_BYTES_READ]
    contents = blobs.read(txn, (details for *_, details, _ in rows))
    return {
        asked[key]: _Stored(placement_id=id, digest=digest, details=_Details.model_validate_json(contents[details]))
        for key, id, digest, details, _ in rows
        # It may have been replaced and collected since the first statement.
        if details in contents
    }


def _stored_key(txn: Txn, credential: str, key: str) -> str:
    return txn.digest_of(canonical(["input", _CODE, credential, key]))


def _stored_digest(txn: Txn, author: Principal, placement: PlacementRow, digest: str) -> str:
    """An author's limits are stored with what they submit, so the same input under other limits is a change."""
    state = [placement.id, placement.generation, placement.revision, placement.spec, placement.member_scope]
    return txn.digest_of(canonical(["input", digest, state, author.scope.members, author.scope.namespaces]))
