"""A stand-in for the hub, in virtual time: it holds the copies, calls `plan` and carries out its decisions."""

from dataclasses import replace

from fleet_api.spec.strategy import DisruptionBudget, Strategy
from hub.decisions.rollout.inputs import Rollout, RolloutBinding
from hub.decisions.rollout.plan import plan
from hub.decisions.rollout.rollback import PastRevision, RollbackScope, rollback_scope
from hub.decisions.rollout.state import RolloutState

APPROVAL = {"type": "Approval"}


def timed(wait):
    return {"type": "TimedWait", "waitTime": wait}


def stage(name, before=(), after=(), **fields):
    tasks = {"beforeStageTasks": list(before), "afterStageTasks": list(after)}
    return {"name": name, "labelSelector": {"matchLabels": {"env": name}}, **tasks, **fields}


class Simulation:
    """Members are named `ENV-N`, and have the label `env=ENV`."""

    def __init__(self, members, *, running=False, budget=None, **strategy):
        """With `running`, revision 1 has already been rolled out."""
        self.bindings, self.events, self.saved_state, self.approvals = {}, [], RolloutState(), {}
        self.now, self.revision, self.paused, self.wanted = 1000.0, 1, False, None
        self.last_good = self.restores = None
        self.fulfilled = True
        self.good = False
        self.history = [PastRevision(1, 1, good=False)]
        self.budget = budget and DisruptionBudget.model_validate(budget)
        self.strategy = Strategy()
        self.join(*members.split())
        if running:
            self.step()
            self.succeed()
            self.events.clear()
        self.strategy = Strategy.model_validate(strategy)

    def rollout(self):
        bindings = list(self.bindings.values())
        return Rollout(
            self.strategy,
            self.revision,
            bindings,
            sum(binding.selected for binding in bindings) if self.wanted is None else self.wanted,
            self.now,
            paused=self.paused,
            disruption_budget=self.budget,
            approvals=dict(self.approvals),
            last_good=self.last_good,
            restores=self.restores,
            rollback_scope=rollback_scope(self.history) if self.restores else RollbackScope(),
            fulfilled=self.fulfilled,
            state=self.saved_state,
            name="shop",
        )

    def step(self):
        """Plan once, and return who was given the revision."""
        self.plan = plan(self.rollout())
        self.saved_state = RolloutState.model_validate_json(self.plan.state.model_dump_json())
        self.good |= self.plan.fully_available
        self.events += self.plan.events
        for member in self.plan.update:
            health = "Silent" if self.bindings[member].silent else "InFlight"
            self.set(member, revision=self.revision, withdrawn=False, assigned_at=self.now, health=health, failure="")
        for member in self.plan.withdraw:
            self.set(member, withdrawn=True)
        return set(self.plan.update)

    @property
    def state(self):
        return self.plan.status.state

    @property
    def message(self):
        return self.plan.status.message

    @property
    def stages(self):
        return {each.name: each.state for each in self.plan.status.stages}

    def count(self, event_type):
        return sum(type_ == event_type for type_, _ in self.events)

    def set(self, *members, **changes):
        for member in members:
            self.bindings[member] = replace(self.bindings[member], **changes)

    def join(self, *members, **fields):
        for member in members:
            self.bindings[member] = RolloutBinding(member, {"env": member.split("-")[0]}, **fields)

    def drop(self, *members, why="Policy"):
        self.set(*members, selected=False, deselected_by=why)

    def submit(self, *, restores=None):
        self.last_good = self.revision if self.good else self.last_good
        self.history[-1] = self.history[-1]._replace(good=self.good)
        content = self.history[restores - 1].content if restores else self.revision + 1
        self.history.append(PastRevision(self.revision + 1, content, good=False))
        self.revision, self.restores, self.good, self.approvals = self.revision + 1, restores, False, {}
        return self.step()

    def succeed(self, *members, **changes):
        """These members, or all that are in flight, report that they are available."""
        members = members or [c.member for c in self.bindings.values() if c.placed and c.health == "InFlight"]
        self.set(*members, health="Available", available_since=self.now, **changes)
        return self.step()

    def fail(self, *members):
        self.set(*members, health="Failed", failure="Deployment shop/web: ImagePullBackOff")
        return self.step()

    def confirm_withdrawals(self):
        self.bindings = {member: binding for member, binding in self.bindings.items() if not binding.withdrawn}
        return self.step()

    def approve(self, name, when="After"):
        self.approvals[name, when] = self.now
        return self.step()

    def wait(self, seconds):
        self.now += seconds
        return self.step()
