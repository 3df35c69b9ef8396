"""What a hub placed on this member before the present one, which has to upgrade that and not install it again."""

from __future__ import annotations

from collections.abc import Mapping

from fleet_api.base import Manifest
from fleet_api.identity import Identity
from fleet_api.protocol import Work
from member_agent.apply.hook_record import HookRecord, RecordStore, Run
from member_agent.apply.marker import Marker
from member_agent.apply.ordering import phase_of
from member_agent.apply.result import ApplyContext, Interrupted
from member_agent.cluster.api import suppress_status
from member_agent.cluster.handle import Handle
from member_agent.cluster.member import Cluster


def marked_objects(cluster: Cluster, versions: Mapping[Identity, str]) -> list[Manifest]:
    """Those of these objects that bear any hub's marker. A first install costs no request. Raises KubeError."""
    found = []
    for identity, version in versions.items():
        kind = cluster.discovery.find(identity.group, version, identity.kind) if identity in cluster.marked else None
        with suppress_status(403, 404):
            live = kind and Handle(cluster.api, kind, identity, _never).get()
            if live and Marker.read(live["metadata"]):
                metadata = {field: value for field, value in live["metadata"].items() if field != "managedFields"}
                found.append({**live, "metadata": metadata})
    return found


def upgrades_earlier_hub(context: ApplyContext, work: Work, store: RecordStore) -> bool:
    """Whether an install finds its objects placed by another hub. Raises KubeError or Interrupted.

    The answer goes on record, because taking the objects over replaces their markers.
    """
    record = store.read() or HookRecord()
    if run := record.runs.get(work.run):
        return run.upgrades
    # Namespaces and CRDs come before the pre-install hooks, so they show nothing.
    plain = {each.identity: each.version for each in work.resources if not each.hook and phase_of(each.identity) > 0}
    markers = (Marker.read(each["metadata"]) for each in marked_objects(context.cluster, plain))
    if not any(marker and marker.hub_id != context.hub_id for marker in markers):
        return False
    record.runs[work.run] = Run(upgrades=True)
    store.write(record)
    return True


def _never() -> None:
    raise Interrupted
