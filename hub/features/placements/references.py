"""The manifests that a submission may refer to instead of sending them.

Those are the ones that its author could export: of the placement's own latest revision, and never a Secret or a chart's
output. A plain hash of anything else would let the caller confirm a guess, or place what it cannot read.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from threading import Condition

from cachetools import LRUCache, cached
from sqlalchemy import select

from fleet_api.identity import Identity
from fleet_api.models.placements import StoredManifests
from fleet_api.references import reference_to
from hub.features.access.control import has_control
from hub.principal import Principal
from hub.store import blobs
from hub.store.placements import placement_or_none
from hub.store.revisions import contents_of, find_revision
from hub.store.schema import PlacementRow, RevisionRow
from hub.store.transaction import Txn


def list_references(txn: Txn, principal: Principal, name: str) -> StoredManifests:
    return StoredManifests(references=list(_referable(txn, principal, name)))


def load_referenced(txn: Txn, principal: Principal, name: str, references: Collection[str]) -> dict[str, bytes]:
    """The manifests that these references stand for, by reference. An unknown one is left out."""
    referable = _referable(txn, principal, name)
    digests = {each: referable[each] for each in references if each in referable}
    contents = blobs.read(txn, digests.values())
    return {reference: contents[digest] for reference, digest in digests.items()}


def referable_bytes(txn: Txn, name: str) -> int:
    """The most that a submission's references can stand for."""
    latest = PlacementRow.name == name, RevisionRow.number == PlacementRow.revision
    return txn.scalar(select(RevisionRow.size).join_from(RevisionRow, PlacementRow).where(*latest)) or 0


def _referable(txn: Txn, principal: Principal, name: str) -> Mapping[str, str]:
    """The digests that the caller may refer to, by reference. Someone else's placement has none, like an absent one."""
    placement = placement_or_none(txn, name)
    if placement is None or not has_control(txn, principal, placement):
        return {}
    return _digests_by_reference(txn, find_revision(txn, placement))


@cached(LRUCache(32), key=lambda txn, revision: revision.content, condition=Condition())
def _digests_by_reference(txn: Txn, revision: RevisionRow) -> Mapping[str, str]:
    listed = contents_of(txn, revision).listed
    contents = blobs.read(txn, (ref.digest for key, ref in listed.items() if not Identity.parse(key).is_secret))
    return {reference_to(content): digest for digest, content in contents.items()}
