"""A placement as the hub reports it."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from fleet_api.base import Manifest, Model, Name, StrictModel, Text
from fleet_api.models.commits import Commit, ManagedBy
from fleet_api.models.holds import CheckSummary, Hold
from fleet_api.models.interventions import RestartStatus, Suspension
from fleet_api.models.removals import Impact, Removal
from fleet_api.models.resources import Condition, FailedPlacement, ResourceRef
from fleet_api.spec.placement import PlacementSpec
from fleet_api.spec.policy import Policy
from fleet_api.spec.sources import HelmValues
from fleet_api.spec.strategy import Confirm

Phase = Literal[
    "Pending",
    "Unscheduled",
    "Progressing",
    "AwaitingApproval",
    "Paused",
    "Suspended",
    "Halted",
    "Failed",
    "Unknown",
    "Applied",
    "Available",
    "Deleting",
]
RevisionOutcome = Literal["Rolling", "Available", "Superseded", "Failed"]
BindingState = Literal["Waiting", "Applying", "Applied", "Available", "Failed", "Unknown", "Suspended", "Withdrawing"]


class Metadata(Model):
    name: str
    generation: int
    """Rises with every change to the spec or the manifests. It is also the ETag."""
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None
    paused: bool = False
    labels: dict[str, str] = {}


class Binding(Model):
    """One placement on one member."""

    placement: str
    cluster_name: str
    state: BindingState
    message: str = ""
    revision: int | None = None
    """The revision that the rollout assigned to the member; None while it waits for its first."""
    selected: bool = True
    """False for a copy that is on its way out."""
    resource_count: int = 0
    applied_count: int = 0
    available_count: int = 0
    failed_count: int = 0
    step: str | None = None
    """Where the member is in a revision with steps or hooks, such as "step 2" or "pruning"."""
    conditions: list[Condition] = []
    suspension: Suspension | None = None
    held_by: str | None = None
    """What a change to this copy waits for, such as a freeze, in words."""


class MemberCounts(Model):
    """`updated`, `applied` and `available` count the selected members that have the latest revision."""

    selected: int = 0
    updated: int = 0
    applied: int = 0
    available: int = 0
    failed: int = 0
    silent: int = 0
    suspended: int = 0
    leaving: int = 0
    not_joined: int = 0
    """Those that have never joined, and that nothing waits for. Of the other counts, only `selected` has them."""

    @property
    def awaited(self) -> int:
        """How many members have to run a revision."""
        return self.selected - self.not_joined


class Approval(Model):
    stage: str
    when: Literal["Before", "After"]
    revision: int
    approved_by: str
    approved_at: datetime


class StageStatus(Model):
    name: str
    state: Literal["Pending", "AwaitingApproval", "Waiting", "Progressing", "Succeeded", "Failed"]
    message: str = ""
    revision: int | None = None
    """The revision that the state, the counts and the gate are about. It may be an earlier one than the latest."""
    released_revision: int | None = None
    """The last revision that was let through to the stage."""
    revisions_behind: int | None = None
    """How many revisions have come since that one."""
    member_count: int = 0
    updated_count: int = 0
    available_count: int = 0
    gate: Literal["Before", "After"] | None = None
    """Which of the stage's approvals is awaited."""
    approver: str | None = None
    """Who can give it, in words, if not every deployer can: a second person, or someone with a grant."""
    wait_until: datetime | None = None


class Rollback(Model):
    """Why the current revision exists, when it was made by rolling back."""

    from_revision: int
    to_revision: int
    automatic: bool
    reason: str


class RolloutStatus(Model):
    state: Literal["Progressing", "AwaitingApproval", "Waiting", "Paused", "Halted", "Complete"] = "Progressing"
    message: str = ""
    kept: str = ""
    """The end of `message`: why old copies stay on members that are no longer selected."""
    stages: list[StageStatus] = []
    checks: list[CheckSummary] = []
    """The checks at which the rollout stands, or that have failed it."""
    awaits_checks: bool = False
    """The revision has a check still to pass, even if every member has it."""
    holds: list[Hold] = []
    """The windows and freezes that keep a change from members."""
    approvals: list[Approval] = []
    rollback: Rollback | None = None
    rolling_revisions: list[int] = []
    """The earlier revisions that are still on their way, because of a queue or a promotion."""
    last_available_revision: int | None = None
    """The newest earlier revision that was available on every selected member."""
    suspended_stage: str | None = None
    """The stage at which the revision stands because each of its members is suspended."""
    unjoined_stage: str | None = None
    """A stage that the revision has yet to pass, and in which no member has joined."""
    restart: RestartStatus | None = None


class StatusSummary(Model):
    revision: int
    observed_generation: int = 0
    phase: Phase = "Pending"
    message: str = ""
    conditions: list[Condition] = []
    member_counts: MemberCounts = Field(default_factory=MemberCounts)
    failed_placement_count: int = 0
    rollout: RolloutStatus = Field(default_factory=RolloutStatus)
    held_removal: Removal | None = None
    """What waits for `fleethub confirm`."""
    suspensions: list[Suspension] = []
    """The first 10, by member."""
    stuck: bool = False
    """Nothing is in flight, and what has failed is beyond any retry."""

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)


class EarlierOutcome(Model):
    revision: int
    outcome: RevisionOutcome
    message: str = ""
    """Why it failed."""


class PlacementStatus(StatusSummary):
    failed_placements: list[FailedPlacement] = []
    """The first 100, sorted."""
    members: list[Binding] = []
    """The first 100: those that need attention, then by name."""
    earlier_outcomes: list[EarlierOutcome] = []
    """The last 20 earlier revisions that have failed or become available, newest first."""
    evicted: list[str] = []
    """The members that its policy matches, but that someone has taken it off."""
    repository: ManagedBy | None = None
    commit: Commit | None = None
    """Where the latest revision's content came from, if a repository manages the placement."""
    new_versions: list[str] = []
    """The chart versions that a followed range brought to the latest revision."""
    review_id: str | None = None
    """While it is paused, frozen or waits for an approval: a digest of its content, its members and their stages."""
    confirm: Confirm | None = None
    """The `deleteStrategy.confirm` in force, which may be the hub's. None is the default: large side effects wait."""


class PlacementSummary(Model):
    """A placement in a list."""

    metadata: Metadata
    status: StatusSummary


class Placement(Model):
    metadata: Metadata
    spec: PlacementSpec
    status: PlacementStatus


class Skipped(ResourceRef):
    """An object in the input that is not placed, such as one that a controller generates."""

    why: str


class ChangedPlacement(Placement, Impact):
    """A placement just after a change, with what that change will do."""


class StoredManifests(Model):
    references: list[str]
    """Each may be sent in place of the manifest whose hash it is."""


class ApplyResult(ChangedPlacement):
    result: Literal["Created", "Changed", "Unchanged"]
    awaits_sync: bool = False
    """It was applied with `moreFollows`, and rolls out only after `synced`."""
    skipped: list[Skipped] = []
    notes: list[str] = []


class Revision(Model):
    number: int
    author: str
    created_at: datetime
    object_count: int
    size_bytes: int
    outcome: RevisionOutcome
    """Available once it has been available on every selected member, or in the stages that it is for alone."""
    message: str = ""
    rollback: Rollback | None = None
    commit: Commit | None = None
    """The last commit that touched the placement's files."""
    commits: list[Commit] = []
    """Those that touched them since the sync before, newest first. At most 100 are listed."""
    commit_count: int = 0
    new_versions: list[str] = []
    """The name and version of each chart that a followed range brought. If that was all, it has no commit."""


class PolicyVersion(Model):
    """The policy, from one change of it until the next."""

    number: int
    revision: int
    """The latest when it was submitted."""
    author: str
    created_at: datetime
    policy: Policy
    selected: list[str] | None = None
    """The members that it chose at first. None if it was replaced before the hub acted on it."""


class MemberDecision(Model):
    cluster_name: str
    selected: bool
    reason: str
    """The filter that rejected the member, or why it was or was not picked."""
    message: str
    affinity_score: int | None = None
    topology_spread_score: int | None = None


class Explanation(Model):
    fulfilled: bool
    message: str
    members: list[MemberDecision]


class ReleaseValues(Model):
    release: str
    namespace: str
    values: HelmValues
    settings: list[str] = Field(default=[], alias="set")


class Rendered(Model):
    revision: int
    cluster_name: str
    manifests: list[Manifest]
    values: list[ReleaseValues] | None = None
    """Given in place of the manifests, when asked for."""


class Reviewed(StrictModel):
    """What the caller was shown. The hub refuses to act on anything else."""

    revision: int | None = Field(default=None, ge=1, description="Refuse unless this is the current revision.")
    review_id: Text | None = Field(default=None, description="Refuse unless this is the current review id.")


class RollbackRequest(Reviewed):
    to: int | None = Field(default=None, ge=1, le=2**31 - 1, description="By default, the last that did not fail.")
    with_policy: bool = Field(default=False, description="Bring the choice of members back too.")
    policy: int | None = Field(default=None, ge=1, le=2**31 - 1, description="Bring this version of the policy back.")
    generation: int | None = Field(default=None, ge=1, description="Refuse unless this is the current generation.")
    confirm: Text | None = Field(default=None, description="The id of the previewed removal, to confirm it too.")


class RollbackPreview(Impact):
    """What a rollback from this revision and generation would restore. What it would leave alone is None."""

    revision: int
    generation: int
    review_id: str
    to: int | None
    policy: PolicyVersion | None
    notes: list[str] = []
    """The freezes that it would go through, or wait for."""


class ApprovalRequest(Reviewed):
    stage: Name
    gate: Literal["Before", "After"] | None = Field(default=None, description="Refuse unless this gate is next.")
