"""What agents and the hub say to each other, under /api/v1/agent.

    POST /sync            SyncRequest -> SyncReply: a poll, which renews the lease, then waits for new work
    POST /blobs           BlobRequest -> {digest: manifest}: as many as fit one reply, and at least one that is known
    POST /report          Report -> ReportReply
    POST /reports         Reports -> ReportReplies: on several works at once
    POST /report-error    ReportError: the hub, or something on the way to it, refuses a work's report
    POST /outage          ApiServerOutage: sent in place of a poll while the member's API server does not answer
    POST /facts           Facts
    POST /survey          Survey
    POST /intervention    ForgottenIntervention
    GET  /requests/{id}   -> what the hub asks: the model in member_requests.py that its kind names
    POST /requests/{id}   the answer, as ANSWERS has it.
    POST /release         AgentMessage: gives the lease up on shutdown
    POST /join            JoinRequest, with a join token

401 means the token is unknown, 403 that it belongs to another cluster, and 409 that another agent has the lease.
A hub serves the agents of the release before its own, so a new field has a default. If the hub has to know whether an
agent acts on a new field, raise PROTOCOL_VERSION.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, FailFast, Field, model_validator

from fleet_api.base import TOKEN_PATTERN, Manifest, Model, Text
from fleet_api.models.charts import ServedApis
from fleet_api.models.operations import PendingChange
from fleet_api.models.resources import Drift, ResourceRef, Status
from fleet_api.spec.selectors import LabelKey, Quantity
from fleet_api.spec.strategy import ApplyStrategy, Strategy
from fleet_api.steps import Operation
from fleet_api.wording import without_nul

NODE_COUNT = "kubernetes-fleet.io/node-count"
ALLOCATABLE_CPU = "resources.kubernetes-fleet.io/allocatable-cpu"
ALLOCATABLE_MEMORY = "resources.kubernetes-fleet.io/allocatable-memory"
AVAILABLE_CPU = "resources.kubernetes-fleet.io/available-cpu"
AVAILABLE_MEMORY = "resources.kubernetes-fleet.io/available-memory"
TOTAL_CPU = "resources.kubernetes-fleet.io/total-cpu"
TOTAL_MEMORY = "resources.kubernetes-fleet.io/total-memory"

PROTOCOL_VERSION = 4
OLDEST_PROTOCOL_VERSION = 1
"""The hub holds the member of an older agent, which would apply all steps and hooks at once."""
SHARED_CRDS_VERSION = 2
RESOURCE_RETRIES_VERSION = 2
HEALTH_OVER_TIME_VERSION = 3
CUT_OVER_VERSION = 4
SUSPENSIONS_VERSION = 4
RESTARTS_VERSION = 4
SELF_UPGRADE_VERSION = 4
RAN_AS_PLAIN_OBJECT = "ran-as-plain-object"
"""With a run after a colon, the fingerprint that the hub gives a hook which is not to run in it."""

Counter = Annotated[int, Field(ge=0, lt=2**63)]
_Item = TypeVar("_Item")
# Each error takes far more memory than the value that causes it, so a long list is refused at its first.
Many = Annotated[list[_Item], FailFast()]
Origin = Literal["Created", "Adopted"]
RequestKind = Literal["Preview", "Lookup", "ReleaseSearch", "Describe", "Logs", "Evidence", "Upgrade"]


def _storable(text: Any) -> Any:
    return without_nul(text[:4096]) if isinstance(text, str) else text


# An API server can say anything. Its words are cut to size, since refusing them would lose the whole report.
Message = Annotated[str, BeforeValidator(_storable)]


class AgentMessage(Model):
    instance: Text = Field(min_length=1)
    """Names the agent that has, or wants, the member's lease."""


class Position(Model):
    """A point in one member's stream of work. Both numbers only ever rise, unless the hub is restored."""

    epoch: Counter = 0
    cursor: Counter = 0


class SyncRequest(AgentMessage):
    cluster_uid: Text = Field(min_length=1)
    """The UID of kube-system. The first poll pins the member to it."""
    held: Position = Field(default_factory=Position)
    """The last reply that this process took in. The default asks for everything."""
    seen: Position = Field(default_factory=Position)
    """The newest work ever acted on: from memory, or from the markers on the cluster. Never that of a held reply.

    If the hub never delivered that much, it has been restored from a backup, and it holds the member.
    """
    seen_hub: Text | None = None
    """The hub whose work `seen` counts. Any other hub ignores `seen`."""
    holding: bool = False
    """Whether the last reply had `hold` set."""
    wait_seconds: float = Field(default=0, ge=0, le=300)
    """At most this long. The hub also answers within half of the lease."""
    protocol_version: int | None = Field(default=None, ge=0, lt=2**31)
    features: list[Text] = Field(default=[], max_length=100)
    """Version 1 sends no number. It differs from version 0 by naming the feature Steps here."""

    @property
    def spoken_version(self) -> int:
        return self.protocol_version or (1 if "Steps" in self.features else 0)


class WorkResource(ResourceRef):
    """`namespace` may be set on a kind that the member knows to be cluster-scoped."""

    id: int
    digest: str | None = None
    """The manifest to apply. None is a tombstone: the only thing that ever means delete."""
    step: int = 0
    """For a hook, its weight."""
    hook: list[str] | None = None
    """The events at which it runs, if it is a hook. `name` may then be its generateName."""
    keep: bool = False
    """Of a tombstone: release the object, since its newest manifest forbids pruning."""
    last_applied: str | None = None
    unconfirmed: str | None = None
    """An earlier manifest that was published but never reported, and so may be what the member has."""
    uid: str | None = None
    origin: Origin | None = None
    fingerprint: str | None = None
    """From the last report."""
    blocked_by: str | None = None
    """The placement that owns this object with other content. Report OwnedByOtherPlacement, and write nothing."""
    from_crds: bool = False
    """Its chart has it in crds/. From SHARED_CRDS_VERSION on, the other placement's copy then counts."""
    from_helm: bool = False
    """Of a tombstone: a release that was taken over has dropped the object. It is pruned although it is adopted."""
    release: str | None = None
    """As namespace/name, if it is among the work's `helm_releases`, or with `from_helm`.

    In the second case, an object that was never adopted must bear Helm's marker for it.
    """
    pending: bool = False
    """The hub has no report on this resource as it now stands, so one is due even if nothing changed."""
    retry: int = 0
    """Rises with `fleethub retry`: forget its backoff, and try it again even if its failure is permanent."""
    unavailable: bool = False
    """The hub does not have it as available, so an agent that has just started must see it stay available."""
    failure: str | None = None
    """The reason for which the hub has it as failing."""


class HealthTimes(Model):
    """The times of a placement's strategy by which an agent judges health."""

    min_available_seconds: int | None = None
    unavailable_period_seconds: int = 60
    progress_deadline_seconds: int = 600

    @classmethod
    def of(cls, strategy: Strategy) -> HealthTimes:
        return cls(
            min_available_seconds=strategy.min_available_seconds,
            unavailable_period_seconds=strategy.rolling_update.unavailable_period_seconds,
            progress_deadline_seconds=strategy.progress_deadline_seconds,
        )


class OrderedRelease(Model):
    """A HelmRelease. It follows the plain objects and the releases that it depends on, and has hooks of its own."""

    name: str
    """As namespace/name."""
    step: int = 0
    """Higher than that of each release that it depends on."""
    depends_on: list[str] = []


class WorkSpec(Model):
    """How a work's resources are to be treated."""

    placement: str
    revision: int
    content: str = ""
    """A digest of the revision's content."""
    operation: Operation = "Upgrade"
    """What the revision is on this member. A withdrawal runs the delete hooks instead."""
    run: str = ""
    """Names the operation. A hook runs once in a run."""
    withdrawal: int = 0
    """Tells one withdrawal within a run from the next."""
    ordered: bool = False
    """It has hooks or several steps."""
    has_sync_hooks: bool = False
    """It has hooks that run between its steps, or when it fails."""
    helm_releases: list[OrderedRelease] | None = None
    """By step and then by name. None unless one of them has a pre- hook or depends on another."""
    obeys_tool_marks: bool = False
    """Flux's and Argo CD's marks on how to write an object count. They do not in a revision from before they did."""
    retry: int = 0
    """A retry of every resource, for an agent from before RESOURCE_RETRIES_VERSION."""
    strategy: ApplyStrategy = Field(default_factory=ApplyStrategy)
    health_times: HealthTimes = Field(default_factory=HealthTimes)
    namespaced_only: bool = False
    """Its author is limited to namespaces: an object whose kind is cluster-scoped is Forbidden."""
    withdrawn: bool = False
    """Only tombstones are left, or nothing. The work ends when a complete report has settled them all."""
    abandon: bool = False
    """Release tombstoned objects instead of deleting them."""
    prune_adopted: bool = False
    """Delete a tombstoned object even if it was adopted."""
    forced_rollback: bool = False
    """This is a rollback under `onFailure: Rollback`: delete a StatefulSet's outdated pod that does not stay Ready."""
    suspended: bool = False
    """Write nothing, and send one report with no resources to say so."""
    evicted: bool = False
    """Someone has asked for this withdrawal with `fleethub evict`."""
    restarts: dict[str, str] | None = None
    """By a workload's key, the time that names a restart of its pods. It is due while the resource is `pending`."""

    def setting_too_new_for(self, version: int) -> str | None:
        """The setting, if any, that an agent with this protocol version would not honour."""
        if version < SUSPENSIONS_VERSION and self.suspended:
            return "a suspension"
        if version < RESTARTS_VERSION and self.restarts:
            return "a restart"
        if version < CUT_OVER_VERSION and self.prune_adopted:
            return "pruneAdopted"
        if version < CUT_OVER_VERSION and self.has_sync_hooks:
            return "Argo CD's Sync and SyncFail hooks"
        if version < CUT_OVER_VERSION and self.helm_releases:
            return "the order of HelmReleases"
        if version >= HEALTH_OVER_TIME_VERSION:
            return None
        if any(check.expressions for check in self.strategy.health_checks):
            return "an expression in healthChecks"
        return "minAvailableSeconds" if self.health_times.min_available_seconds else None


class Work(WorkSpec):
    """All that one placement wants on this member."""

    id: int
    generation: int
    sequence: int = 0
    """That of the last report accepted. The next must be higher."""
    resources: list[WorkResource] = []

    def retries_of(self, resource: WorkResource) -> int:
        return self.retry + resource.retry

    def restart_of(self, resource: WorkResource) -> str | None:
        is_due = self.restarts and resource.pending and resource.digest
        return (self.restarts or {}).get(resource.identity.key) if is_due else None


class PendingRequest(Model):
    id: int
    kind: str
    """A RequestKind."""


class SyncReply(Model):
    protocol_version: int = 1
    hub_id: str
    member: str
    position: Position
    lease_seconds: float
    """Counted from when the request was sent. A poll that starts a lease is answered at once."""
    hold: str | None = None
    """Why nothing may be written or reported. The agent sends a survey of what it would change."""
    full: bool = False
    """`works` is everything, not only what changed since `held`. Forget the rest, and leave its objects alone."""
    works: list[Work] = []
    blobs: dict[str, Manifest] = {}
    """Small manifests that the member has yet to apply, sent along to save a request."""
    requests: list[PendingRequest] = []


class BlobRequest(Model):
    digests: list[Text] = Field(max_length=1000)


AWAITING_STEP = "AwaitingStep"
"""The reason for which a resource is not applied until an earlier step or a hook is done."""
SETTLING = "Settling"
"""The reason for which an object that looks available does not count as such yet."""


class ConditionReport(Model):
    status: Status
    reason: Text
    """A failure is status False with one of `Reason`; any other reason means that things are under way."""
    message: Message = ""
    cause: Message = ""
    """What failures of one reason are grouped by across the fleet, such as a namespace, webhook or field manager.

    It names no member, and no object unless that object is the cause.
    """


MOST_IMAGES = 100


class ResourceReport(Model):
    id: Counter
    applied: ConditionReport
    available: ConditionReport | None = None
    """None until applied. Status True with reason NotTrackable when the kind tells nothing of its health."""
    crashed_before: bool = False
    """Its crash loop is in a pod that was crashing before its last change, so that change is not to blame."""
    last_applied: Text | None = None
    """The digest that the live object now has. None leaves the hub's record as it is, as for uid and origin."""
    uid: Text | None = None
    origin: Origin | None = None
    fingerprint: Text | None = None
    """Lets a restarted agent see that the object is unchanged without its manifest. Kept as it is sent, even None."""
    gone: Literal["Deleted", "Released"] | None = None
    """Settles a tombstone; `applied.message` says why an object was released. The hub forgets the resource."""
    cluster_scoped: bool = False
    """The hub gave this resource a namespace, but its kind has none."""
    # One report brings thousands of these, and copying a default list costs more than making one.
    drift: list[Drift] = Field(default_factory=list, max_length=100)
    warnings: list[Message] = Field(default_factory=list, max_length=20)
    live_bytes: Counter | None = None
    images: list[Text] | None = Field(default=None, max_length=MOST_IMAGES)
    """Those that the live object names. None leaves the hub's record of these and of `pod_images` as it is."""
    pod_images: list[Text] = Field(default_factory=list, max_length=MOST_IMAGES)
    """Those of a workload's pods, while some of them are of an earlier template."""


class Notice(Model):
    """Something the agent did that belongs in the event log. The hub logs deletions and releases by itself."""

    type: Literal["Repaired", "Recreated", "TakenOver"]
    message: Message


class Report(AgentMessage):
    """The resources of one work that are pending, or changed since the last accepted report."""

    epoch: Counter
    work: Counter
    generation: Counter
    sequence: Counter
    complete: bool = True
    """False while a long pass is still under way."""
    step: Text | None = None
    """What an ordered work is at, such as "step 2" or "the pre-upgrade hooks". None once it is through."""
    resources: Many[ResourceReport] = []
    notices: Many[Notice] = []


class ReportReply(Model):
    accepted: bool
    """False if the report is fenced by epoch, generation or sequence. Its changes are due again with the newer work."""
    finished: bool = False
    """The hub no longer has this work: forget it."""


MOST_REPORTS = 100


class Reports(Model):
    """The hub takes all of these in one transaction, or none. If it refuses them, send each by itself."""

    reports: Many[Report] = Field(min_length=1, max_length=MOST_REPORTS)

    @model_validator(mode="after")
    def _on_different_works(self) -> Self:
        if len({each.work for each in self.reports}) < len(self.reports):
            raise ValueError("each report must be on another work")
        if len({each.instance for each in self.reports}) > 1:
            raise ValueError("all reports must come from one instance")
        return self


class ReportReplies(Model):
    replies: list[ReportReply]
    """In the order of the reports."""


class ReportError(AgentMessage):
    """The hub shows this as the binding's failure until it accepts a report on the work."""

    work: Counter
    generation: Counter
    message: Message


Intervention = Literal["Suspension", "Eviction"]


class ForgottenIntervention(AgentMessage):
    """The member has a record that this work goes against. The agent writes none of it until the hub sends another."""

    work: Counter
    generation: Counter
    intervention: Intervention


class ApiServerOutage(AgentMessage):
    """The member counts as silent, for this cause, until the agent's next poll."""

    message: Message


class Facts(AgentMessage):
    """Sent at start and when they change."""

    agent_version: Text
    agent_image: Text | None = None
    """None if the agent does not run in a pod on its member."""
    kubernetes_version: Text
    properties: dict[LabelKey, Quantity] = Field(default={}, max_length=100)
    apis: ServedApis | None = None


class Survey(AgentMessage):
    """Sent at start, when the findings change, and for every held reply."""

    changes: Many[PendingChange] = []
    orphans: Many[ResourceRef] = []
    inherited: Many[Text] = []
    """The keys of the objects that bear another hub's marker, as after that hub was lost."""


class JoinRequest(Model):
    """Trades a join token or an enrolment token for the agent's own. The agent makes and stores that first."""

    token: str = Field(pattern=TOKEN_PATTERN)
    member: Text | None = None
    """The name to enrol under. A join token ignores it, so the hub checks its form only for an enrolment token."""
    cluster_uid: Text = Field(min_length=1)
