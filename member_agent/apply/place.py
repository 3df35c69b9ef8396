"""Deciding what to do about one wanted object: create, take over, update, repair, report or nothing."""

from __future__ import annotations

from dataclasses import replace

from fleet_api.base import Manifest
from fleet_api.models.resources import Drift
from fleet_api.protocol import ConditionReport, Notice, Origin
from fleet_api.reasons import Reason
from member_agent.apply import drift, failures, managers, recreate, sizes
from member_agent.apply.draft import Draft, Refused
from member_agent.apply.failures import failed
from member_agent.apply.marker import HUB_LABEL, Fence, Marker
from member_agent.apply.outcome import RACES, Context, Outcome, Record
from member_agent.apply.writer import Writer
from member_agent.cluster.api import KubeError
from member_agent.cluster.handle import Handle
from member_agent.health import jobs
from member_agent.health.readiness import read_health

_APPLIED = ConditionReport(status="True", reason="Applied")
_UNTRACKED = ConditionReport(
    status="True",
    reason="AppliedWithoutFieldTracking",
    message="The server keeps no field ownership for this object, so changes are merged from its last manifest.",
)
_MATCHES = ConditionReport(status="True", reason="NoDiffFound", message="The object matches. Nothing was written.")


class Placing:
    """One attempt to make the member hold a manifest. With `dry_run`, an attempt to foresee how that would go."""

    def __init__(self, context: Context, handle: Handle, digest: str, record: Record, *, dry_run: bool = False) -> None:
        self._context, self._handle, self._digest, self._record = context, handle, digest, record
        self._identity, self._strategy, self._dry_run = handle.identity, context.strategy, dry_run
        self._draft = Draft(context, handle, digest)
        self._writer = Writer(handle, context.strategy.server_side_apply_config.force)
        self._live: Manifest | None = None
        self._rerun = False

    def run(self, *, probably_new: bool = False, rerun: bool = False) -> Outcome:
        """`probably_new` saves a read: the create itself fails if the object exists. `rerun` makes a Job anew."""
        self._rerun = rerun
        try:
            return self._decide(probably_new)
        except Refused as refusal:
            return self._failure(refusal.verdict)
        except KubeError as error:
            if error.is_unserved:
                self._context.cluster.discovery.forget(self._identity.group, self._handle.kind.version)
            return replace(self._failure(self._draft.explain(error, self._live)), retry_after=error.retry_after)

    def _decide(self, probably_new: bool) -> Outcome:
        self._live = None if probably_new else self._handle.get()
        races = RACES
        while True:
            expected = self._live
            try:
                return self._present(expected) if expected else self._absent()
            except KubeError as error:
                races -= 1
                # A create can be refused in any words because of an object that is already there.
                in_doubt = not (expected or error.is_outage or failures.lacks_namespace(error, self._identity))
                if not races or not (error.is_race or in_doubt):
                    raise
                self._live = self._handle.get()
                if not (self._live or error.is_race):
                    raise

    def _absent(self) -> Outcome:
        if self._strategy.type == "ReportDiff":
            return self._failure(failed(Reason.DRIFTED, f"{self._identity} does not exist.", "missing"), drift.MISSING)
        notice = None
        if self._record.last_applied == self._digest and not self._rerun:
            if self._is_expiring_job():
                health = jobs.outcome_of_removed(self._context.cluster, self._identity, self._record.uid)
                return Outcome(_APPLIED, replace(self._record, fingerprint=jobs.REMOVED), health)
            deleted = f"{self._identity} was deleted on the member"
            if self._strategy.when_to_apply == "IfNotDrifted":
                return self._failure(failed(Reason.DRIFTED, f"{deleted}.", "missing"), drift.MISSING)
            notice = Notice(type="Repaired", message=f"{deleted}, and was created again.")
        body = self._draft.body(self._new_marker("Created"))
        return self._written(self._writer.create(body, dry_run=self._dry_run), "Created", notice)

    def _present(self, live: Manifest) -> Outcome:
        metadata, hub_id = live["metadata"], self._context.hub_id
        marker, origin = Marker.read(metadata), self._record.origin_if_ours(metadata, hub_id)
        if self._strategy.type == "ReportDiff":
            return self._compare(live, marker)
        if marker and marker.hub_id == hub_id:
            self._context.fence(marker.fence)
        recorded = self._record.last_applied == self._digest
        if origin and recorded and managers.has_edited_marker(metadata):
            marker = None
        current = marker.digest == self._digest if marker else recorded
        if metadata.get("deletionTimestamp"):
            if origin and current and self._is_expiring_job():
                return self._settled(live, origin, None)
            return self._failure(failures.deletion_blocked(self._identity, live))
        if origin is None:
            return self._take_over(live, marker)
        if self._rerun and recreate.may_rerun(self._identity, live, adopted=origin == "Adopted"):
            return self._recreate(live, origin, "it had failed, and a retry was asked for")
        if not current:
            everything = self._strategy.when_to_take_over == "Always"
            owners = managers.at_update(metadata, adopted=origin == "Adopted", everything=everything)
            return self._update(live, origin, owners, marker)
        if recorded and managers.is_unchanged(metadata, self._record.fingerprint):
            return self._settled(live, origin, self._record.fingerprint)
        return self._check_drift(live, origin, marker)

    def _check_drift(self, live: Manifest, origin: Origin, marker: Marker | None) -> Outcome:
        found, result = self._differences(live, marker or self._new_marker(origin, live))
        if not found:
            ours = managers.our_fields(live["metadata"])
            owning = bool(ours) and ours == managers.our_fields(result["metadata"])
            return self._settled(live, origin, managers.fingerprint(live["metadata"], owning=owning))
        if self._strategy.when_to_apply == "IfNotDrifted":
            return self._drifted(found)
        repaired = self._writer.update(self._draft.body(self._new_marker(origin, live), live), live)
        message = f"{self._identity} was changed on the member, and was put back: {drift.describe(found)}."
        return self._written(repaired, origin, Notice(type="Repaired", message=message))

    def _compare(self, live: Manifest, marker: Marker | None) -> Outcome:
        if found := self._differences_from_installed(live, marker):
            return self._drifted(found)
        unclaimed = replace(self._record, fingerprint=None)
        return replace(self._settled(live, "Adopted", None), applied=_MATCHES, record=unclaimed)

    def _take_over(self, live: Manifest, marker: Marker | None) -> Outcome:
        rule, exists = self._strategy.when_to_take_over, f"{self._identity} already exists"
        if marker and marker.hub_id != self._context.hub_id and live["metadata"]["uid"] == self._record.uid:
            # To take it back would start a fight between the two hubs.
            message = f"{self._identity} has been taken over by another hub, {marker.hub_id}."
            return self._failure(failed(Reason.NOT_TAKEN_OVER, message, f"hub {marker.hub_id}"))
        if rule == "Never":
            return self._failure(failed(Reason.NOT_TAKEN_OVER, f"{exists}, and whenToTakeOver is Never.", rule))
        if rule == "IfNoDiff" and (found := self._differences_from_installed(live, marker)):
            message = f"{exists} and differs, and whenToTakeOver is IfNoDiff: {drift.describe(found)}."
            return self._failure(failed(Reason.NOT_TAKEN_OVER, message, rule), found)
        owners = managers.at_takeover(live["metadata"], everything=rule == "Always")
        outcome = self._update(live, "Adopted", owners)
        if outcome.wrote and not outcome.notice:
            outcome.notice = Notice(type="TakenOver", message=f"{exists}, and was taken over.")
        return outcome

    def _update(
        self, live: Manifest, origin: Origin, owners: list[managers.Entry], held: Marker | None = None
    ) -> Outcome:
        body = self._draft.body(self._new_marker(origin, live), live)
        writer = replace(self._writer, replaces_helm=origin == "Adopted")
        try:
            if self._dry_run:
                result = writer.dry_run_update(body, live, owners)
            elif held and not managers.is_tracked(live["metadata"]):
                result = writer.update_untracked(body, live, self._draft.previous(held, live))
            else:
                result = writer.update(body, live, owners)
        except KubeError as error:
            immutable = self._draft.explain(error, live).reason == Reason.IMMUTABLE_FIELD
            if not (immutable and recreate.is_allowed(self._identity, body)):
                raise
            return self._recreate(live, origin, "an immutable field changed")
        outcome = self._written(result, origin)
        if self._dry_run and origin == "Adopted" and (not held or managers.has_helm(live["metadata"])):
            outcome.takeover = drift.takeover_changes(live, result, secret=self._identity.is_secret)
        return outcome

    def _recreate(self, live: Manifest, origin: Origin, why: str) -> Outcome:
        body = self._draft.body(self._new_marker(origin))
        recreate.check_replacement(self._handle, body, live)
        if self._dry_run:
            return self._settled(live, origin, None)
        self._live = self._handle.delete(live)
        self._record, self._rerun = replace(self._record, last_applied=None), False
        if self._live:
            return self._failure(failures.deletion_blocked(self._identity, self._live))
        notice = Notice(type="Recreated", message=f"{self._identity} was deleted and created again: {why}.")
        return self._written(self._writer.create(body), origin, notice)

    def _is_expiring_job(self) -> bool:
        if self._identity.group_kind != "batch/Job":
            return False
        return self._record.fingerprint == jobs.REMOVED or jobs.has_time_to_live(self._live or self._draft.body(None))

    def _differences(self, live: Manifest, marker: Marker | None) -> tuple[list[Drift], Manifest]:
        result = self._writer.rehearse(self._draft.body(marker, live), live, force=True)
        return drift.find_drift(live, result, secret=self._identity.is_secret), result

    def _differences_from_installed(self, live: Manifest, marker: Marker | None) -> list[Drift]:
        """For an object that is not ours, whose installer may hold a field that excludes one of the manifest's."""
        try:
            return self._differences(live, marker)[0]
        except KubeError as error:
            if not (
                failures.refuses_result(error) and any(map(managers.is_installer, managers.entries(live["metadata"])))
            ):
                raise
        owners = managers.at_takeover(live["metadata"], everything=True)
        result = self._writer.dry_run_merged(self._draft.body(marker, live), live, owners)
        # The installer's own annotations are no difference, so those that the merge removed are put back.
        for field in ("labels", "annotations"):
            if field in live["metadata"]:
                result["metadata"][field] = live["metadata"][field] | result["metadata"].get(field, {})
        return drift.find_drift(live, result, secret=self._identity.is_secret)

    def _new_marker(self, origin: Origin, live: Manifest | None = None) -> Marker:
        reported = self._record.reported_uid
        replaces = None if live and live["metadata"]["uid"] == reported else reported
        return Marker(self._context.hub_id, self._digest, origin, self._context.fence(Fence()), replaces)

    def _written(self, live: Manifest, origin: Origin, notice: Notice | None = None) -> Outcome:
        metadata = live["metadata"]
        fingerprint = None if self._dry_run else managers.fingerprint(metadata, owning=managers.is_tracked(metadata))
        outcome = replace(self._settled(live, origin, fingerprint), wrote=True, notice=notice)
        if self._identity.group_kind == "apiextensions.k8s.io/CustomResourceDefinition":
            # A dry run that leaves the generation alone has not changed what the CRD defines.
            same = self._live and self._live["metadata"]["generation"] == metadata["generation"]
            spec = live["spec"]
            served = [version["name"] for version in spec["versions"] if version["served"] and not same]
            outcome.defines = frozenset((spec["group"], version, spec["names"]["kind"]) for version in served)
        return outcome

    def _settled(self, live: Manifest, origin: Origin, fingerprint: str | None) -> Outcome:
        metadata, size = live["metadata"], sizes.size_of(live)
        return Outcome(
            _APPLIED if managers.is_tracked(metadata) else _UNTRACKED,
            Record(metadata["uid"], origin, self._digest, fingerprint, self._record.reported_uid),
            read_health(self._identity, live, self._strategy.health_checks),
            version=metadata.get("resourceVersion"),
            marked=self._is_marked(live),
            warnings=sizes.warnings(self._identity, live, size),
            write_warnings=self._draft.warnings(),
            live_bytes=size,
        )

    def _drifted(self, found: list[Drift]) -> Outcome:
        message = f"{self._identity} differs: {drift.describe(found)}."
        return self._failure(failed(Reason.DRIFTED, message, f"{self._identity.kind} {found[0].path}"), found)

    def _failure(self, verdict: ConditionReport, found: list[Drift] | None = None) -> Outcome:
        outcome = Outcome(verdict, replace(self._record, fingerprint=None), drift=found or [])
        if live := self._live:
            outcome.version, outcome.marked = live["metadata"]["resourceVersion"], self._is_marked(live)
            outcome.live_bytes = sizes.size_of(live)
        return outcome

    def _is_marked(self, live: Manifest) -> bool:
        return bool((live["metadata"].get("labels") or {}).get(HUB_LABEL) == self._context.hub_id)
