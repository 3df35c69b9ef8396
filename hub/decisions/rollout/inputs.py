"""What a rollout is told, and what it decides. Times are seconds since the epoch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleet_api.models.placements import RolloutStatus
from fleet_api.spec.strategy import DisruptionBudget, Strategy
from hub.decisions.rollout.checks import CheckRun, Tallies
from hub.decisions.rollout.holds import ALWAYS_OPEN, ActiveFreeze, Schedule
from hub.decisions.rollout.rollback import PastRevision, RollbackScope, default_target
from hub.decisions.rollout.state import UNMATCHED, RolloutState
from hub.decisions.status.bindings import Deselection, RolloutHealth


@dataclass(frozen=True, slots=True)
class RolloutSuspension:
    until: float = math.inf
    resumed: bool = False
    """Someone has ended it, so that it has not merely run out."""
    has_new_work: bool = False
    """The member has been given something else since it began."""


@dataclass(slots=True)
class RolloutBinding:
    """The placement on one member. Never change one. It is not frozen only because that makes each slow to create."""

    member: str
    labels: Mapping[str, str]
    selected: bool = True
    deselected_by: Deselection | None = None
    """Why it is no longer selected."""
    revision: int | None = None
    """The revision that it was assigned; None if it has had none yet."""
    withdrawn: bool = False
    """Its tombstones are out. The binding goes when the agent confirms them."""
    assigned_at: float = 0
    health: RolloutHealth = "InFlight"
    """Of the assigned revision, from a current report. A member that is held or has never joined counts as Silent."""
    available_since: float | None = None
    untrackable: bool = False
    """Some object's health cannot be read."""
    failure: str = ""
    """A line on what failed, or what it is waiting for."""
    hook_failed: bool = False
    """A hook has failed. Waiting cannot mend that, so the revision fails before its progress deadline."""
    crashed_after: float | None = None
    """A workload that the revision changed is in a crash loop, which began this many seconds after the change."""
    settling: bool = False
    """Some object looks available, and has only to stay so."""
    source_failed: bool = False
    """Its own folder or file is missing or broken. It keeps what it has, so that says nothing about the revision."""
    awaits_takeover: bool = False
    """Flux or Argo CD still runs some of its objects, and nothing else is wrong."""
    unchanged: bool = False
    """The revision gives it just what it has, and runs no hook there."""
    waits_for: str | None = None
    """A dependsOn placement that is not available on the member. A colon and the cause may follow its name."""
    awaits_dependents: bool = False
    """It is no longer selected, and neither is a placement that depends on it, which has yet to leave the member."""
    awaits_successor: bool = False
    """It loses an object that another placement is about to claim."""
    relabelled_to: str | None = None
    """What overrides and charts now read from its labels, if that has changed since it was assigned the revision."""
    removal_held: bool = False
    """Taking objects from it needs a confirmation that has not come."""
    adjusting: bool = False
    """Apart from any revision, it is due another share of the replicas, or the pruning of objects that it kept."""
    joined: bool = True
    """Its agent has called the hub. Until then it serves nothing, so it uses no budget and proves nothing."""
    suspension: RolloutSuspension | None = None
    """Its health is then Suspended, unless the revision that it has was failing there when it was suspended."""
    restart_due: bool = False
    restarting: bool = False
    """A workload has not been available since its restart began."""
    restart_failed: bool = False
    build_failed: bool = False
    schedule: Schedule = ALWAYS_OPEN
    """When the member may be changed. The caller leaves this out, and `plan` fills it in."""

    @property
    def placed(self) -> bool:
        return self.revision is not None and not self.withdrawn

    @property
    def available(self) -> bool:
        return self.placed and self.health == "Available"

    @property
    def fails_alone(self) -> bool:
        """It goes on serving what it has, so it takes nothing from maxUnavailable and has no deadline."""
        return self.source_failed or self.awaits_takeover

    @property
    def silent(self) -> bool:
        return self.health == "Silent"

    @property
    def takes_part(self) -> bool:
        """Whether it runs what it is given. One that does not uses no budget, and is not waited for."""
        return self.joined and self.health != "Suspended"

    def suspension_is_over(self, now: float) -> bool:
        return self.suspension is not None and self.suspension.until <= now

    @property
    def down(self) -> bool:
        """Known to be unavailable, unlike a silent binding, which may well be serving.

        A binding that is stuck cannot be told from one that is slow, so in flight counts.
        """
        return self.placed and self.health in ("InFlight", "Failed")

    def assigned(self, revision: int, now: float) -> RolloutBinding:
        """The binding as it will be once it has been given the revision."""
        health: RolloutHealth = "Suspended" if self.suspension else "Silent" if self.silent else "InFlight"
        return RolloutBinding(
            self.member,
            self.labels,
            revision=revision,
            assigned_at=now,
            health=health,
            joined=self.joined,
            suspension=self.suspension and replace(self.suspension, has_new_work=True),
            restart_due=self.restart_due,
            restarting=self.restarting,
            schedule=self.schedule,
        )


@dataclass(frozen=True, slots=True)
class OtherRevisions:
    """Where the placement's other revisions stand. Stages are given by name."""

    is_latest: bool = True
    busy: Mapping[str, int] = field(default_factory=dict)
    """The stages that have to finish an earlier revision first, with that revision."""
    overtaken: frozenset[str] = frozenset()
    """The stages to which a newer revision has been released."""
    awaited: frozenset[str] = frozenset()
    """The stages to which a newer revision has come."""
    finished: frozenset[str] = frozenset()
    """The stages that have run a newer revision well."""
    in_flight: frozenset[int] = frozenset()
    """The earlier revisions that some stage is rolling out."""


@dataclass(frozen=True, slots=True)
class Rollout:
    strategy: Strategy
    revision: int
    bindings: Sequence[RolloutBinding]
    wanted: int
    """How many members the policy asks for. Percentages are of this."""
    now: float
    fulfilled: bool = True
    """The policy got the members that it asks for."""
    paused: bool = False
    proven: bool = False
    """The revision is on record as having been available on every selected member."""
    disruption_budget: DisruptionBudget | None = None
    approvals: Mapping[tuple[str, str], float] = field(default_factory=dict)
    """The time of each approval of this revision, by stage and "Before" or "After"."""
    last_good: int | None = None
    """The newest earlier revision that was fully available."""
    restores: int | None = None
    """If `revision` is a rollback, the revision that it went back to."""
    rollback_scope: RollbackScope = field(default_factory=RollbackScope)
    state: RolloutState = field(default_factory=RolloutState)
    """The state that the last plan returned."""
    name: str = "NAME"
    """The placement's name, for the commands that messages suggest."""
    divided: bool = False
    """The members share the replicas, so all that are selected take over from one that leaves."""
    evicted: int = 0
    """How many members `wanted` leaves out because of evictions. They count against the disruption budget."""
    freezes: Sequence[ActiveFreeze] = ()
    allowed_freezes: Sequence[ActiveFreeze] = ()
    """Those that an admin has let this revision through. They still hold any other."""
    removing: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The labels of members that are being removed with their workloads. Only a freeze holds that."""
    tallies: Mapping[str, Tallies] = field(default_factory=dict)
    """What this revision's checks have measured, by their keys."""
    history: Sequence[PastRevision] = ()
    """The stored revisions in order, if the strategy has stages."""
    crashing_since: int | None = None
    """The first revision with a workload that is now in a crash loop."""
    others: OtherRevisions = field(default_factory=OtherRevisions)

    @property
    def selected(self) -> list[RolloutBinding]:
        return [binding for binding in self.bindings if binding.selected]

    @property
    def wanted_of_joined(self) -> int:
        """`wanted` without the members that have not joined, unless none has. maxUnavailable is a share of this."""
        absent = sum(not binding.joined for binding in self.selected)
        return self.wanted - absent if absent < len(self.selected) else self.wanted

    @property
    def restores_proven_content(self) -> bool:
        """This is a rollback to content that the whole fleet has run."""
        return self.rollback_scope.restores_proven_content

    def updated(self, binding: RolloutBinding) -> bool:
        return binding.revision == self.revision and not binding.withdrawn and not binding.relabelled_to

    def is_ahead(self, binding: RolloutBinding) -> bool:
        """Whether the member has a newer revision, as one can that has moved here from an earlier stage."""
        return binding.placed and (binding.revision or 0) > self.revision

    def stage_of(self, binding: RolloutBinding) -> str:
        stage = self.strategy.stage_of(binding.labels)
        return stage.name if stage else UNMATCHED

    @property
    def rollback_target(self) -> int | None:
        """The revision that a rollback from this one would go to."""
        if self.restores is None:
            return default_target(self.strategy, self.state, self.history, self.revision) or self.last_good
        # It never returns to content that has failed, so rollbacks cannot take turns for ever.
        failed = {self.revision, *(each.revision for each in self.state.every() if each.has_failed)}
        contents = {each.content for each in self.history if each.number in failed}
        sound = [each for each in self.history if each.content not in contents]
        return default_target(self.strategy, self.state, sound, self.revision)

    def crashed(self, binding: RolloutBinding) -> bool:
        """Whether a crash loop on the member fails the revision at once.

        A first revision gets until its deadline. It has nothing to go back to, and its pods often crash until what is
        installed with them has started.
        """
        in_time = binding.crashed_after is not None and binding.crashed_after < self.strategy.progress_deadline_seconds
        is_proven = self.proven or self.state.proven_for(self.revision)
        return in_time and (is_proven or self.last_good is not None or self.rollback_target is not None)

    def skips_gates(self, binding: RolloutBinding) -> bool:
        """Whether this is a rollback for that member, and so needs no approval."""
        scope = self.rollback_scope
        if binding.relabelled_to or (self.state.only and self.stage_of(binding) not in self.state.only):
            return False
        if scope.restored_stages or scope.gated_stages:
            stage = self.stage_of(binding)
            if stage in scope.restored_stages or stage in scope.gated_stages:
                return stage in scope.restored_stages
        return self.restores_proven_content or (binding.placed and binding.revision in scope.undone_revisions)

    def restores_known_good(self, binding: RolloutBinding) -> bool:
        """Whether the member only goes back to content that the whole fleet has run, which needs no open window."""
        return self.restores_proven_content and binding.placed and binding.selected and self.skips_gates(binding)

    def awaits_change(self, binding: RolloutBinding) -> bool:
        """Whether something is still to be done to the member that needs it to be open."""
        if not binding.selected:
            return binding.placed
        if binding.restart_due or binding.suspension_is_over(self.now):
            return True
        return binding.adjusting if self.updated(binding) else not self.restores_known_good(binding)

    def ready_at(self, binding: RolloutBinding) -> float:
        """When an available binding may be relied on. Only the revision on trial has anything to prove."""
        if (
            not binding.untrackable
            or binding.available_since is None
            or self.restores_proven_content
            or not self.updated(binding)
        ):
            return 0
        return binding.available_since + self.strategy.rolling_update.unavailable_period_seconds

    def ready(self, binding: RolloutBinding) -> bool:
        """Available, and for long enough that the rollout may move on."""
        return binding.available and self.ready_at(binding) <= self.now


@dataclass(frozen=True, slots=True)
class Plan:
    update: frozenset[str]
    """The members that get the revision now. This also revives a withdrawn binding that is selected again."""
    joined: Mapping[str, int]
    """The new members that get their stage's released revision, since this one has yet to reach it."""
    busy: frozenset[str]
    """The stages that have members, timed waits or checks of this revision to finish."""
    withdraw: frozenset[str]
    restart: frozenset[str]
    resume: frozenset[str]
    """The members whose suspension ends now."""
    not_resumed: Mapping[str, str]
    """Those whose suspension is over but stays in force, with what its end waits for."""
    status: RolloutStatus
    """The caller fills in this status's `approvals` and `rollback`."""
    state: RolloutState
    """To be saved with the decisions and passed to the next plan."""
    due_at: float | None
    """When to plan again even if nothing changes."""
    fully_available: bool
    """The revision is available on every selected member, with no check left to pass."""
    checks: Sequence[CheckRun]
    """The checks that the rollout is waiting at, which are the ones to measure."""
    schedules: Mapping[str, Schedule]
    """When each member may be changed. It is empty if there is no window or freeze."""
    held: Mapping[str, Schedule]
    """The closed members for which a change waits."""
    failed: str | None
    """Why the revision has failed, if it has."""
    crashed: bool
    """It has failed by a crash loop, which counts even if the revision has been available on every member."""
    roll_back: bool
    rollback_target: int | None
    events: list[tuple[str, str]]
    """The type and message of each event to log. No later plan repeats one."""
