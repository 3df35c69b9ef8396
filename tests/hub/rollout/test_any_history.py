"""Whatever happens to a fleet, the budget holds, no gate is skipped and a good revision converges.

The checks keep their own record of what happened, and never read the rollout's memory.
"""

import math
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from hub.decisions.rollout.plan import plan
from tests.hub.rollout.simulation import APPROVAL, Simulation, stage, timed

pytestmark = pytest.mark.slow

WAIT = 100
NAMES = ["canary-1", "canary-2", "prod-1", "prod-2", "prod-3", "other-1"]
members = st.sampled_from(NAMES)
amounts = st.sampled_from([0, 1, 2, "25%", "50%"])
tasks = st.sampled_from([[], [APPROVAL], [timed(f"{WAIT}s")], [APPROVAL, timed(f"{WAIT}s")]])
stages = st.just([]) | st.tuples(
    *(st.builds(stage, st.just(name), tasks, tasks, maxConcurrency=st.integers(1, 2)) for name in ("canary", "prod"))
).map(list)


def amount(value, total):
    return value if isinstance(value, int) else math.ceil(int(value[:-1]) * total / 100)


class CheckedFleet(Simulation):
    def __init__(self, *args, **options):
        self.checking = False
        super().__init__(*args, **options)
        self.checking, self.bad, self.seen_revision = True, set(), self.revision
        self.finished, self.proved, self.started_at = self.good, {}, self.now

    def step(self):
        if not self.checking:
            return super().step()
        before = self.rollout()
        if self.seen_revision != self.revision:
            self.seen_revision, self.finished, self.proved, self.started_at = self.revision, False, {}, self.now
        for each in self.strategy.stages:
            if all(
                c.revision == self.revision and c.available for c in before.selected if c.labels["env"] == each.name
            ):
                self.proved.setdefault(each.name, self.now)
        given = super().step()
        after = self.rollout()
        self.check_rules(before)
        self.check_gates(before)
        self.check_updates(before, after)
        self.check_withdrawals(before, after)
        self.finished |= any(type_ == "RolloutComplete" for type_, _ in self.plan.events)
        assert plan(replace(before, bindings=before.bindings[::-1])) == self.plan
        return given

    def given(self, before):
        return [binding for binding in before.bindings if binding.member in self.plan.update]

    def is_restored(self, binding):
        """The content has been good, or the copy holds a later one that never was. Content is its first revision."""
        good, content = {each.content for each in self.history if each.good}, self.history[-1].content
        held = self.history[binding.revision - 1].content if binding.revision else 0
        return self.restores and (content in good or (held >= content and held not in good))

    def check_rules(self, before):
        assert all(binding.selected for binding in self.given(before))
        assert not any(self.bindings[member].selected for member in self.plan.withdraw)
        assert not (self.paused and (self.plan.update or self.plan.withdraw or self.plan.roll_back))
        assert not any(binding.waits_for and not self.is_restored(binding) for binding in self.given(before))
        assert self.plan.due_at is None or self.plan.due_at > self.now
        if self.plan.failed:
            assert not self.good
            assert not any(binding.placed or self.last_good for binding in self.given(before))
        if self.plan.roll_back:
            assert self.plan.failed and self.last_good and self.restores is None

    def check_gates(self, before):
        for binding in self.given(before):
            if self.finished or self.is_restored(binding):
                continue
            if self.restores and all(map(self.is_restored, before.selected)):
                continue
            earliest = self.started_at
            for each in self.strategy.stages:
                own = each.name == binding.labels["env"]
                for when, gate in (("Before", each.before_stage_tasks), ("After", each.after_stage_tasks)):
                    if when == "After":
                        if own:
                            break
                        earliest = max(earliest, self.proved[each.name])
                    earliest += WAIT * any(task.type == "TimedWait" for task in gate)
                    assert (each.name, when) in self.approvals or all(task.type != "Approval" for task in gate)
                if own:
                    trials = [c for c in self.rollout().selected if c.labels == binding.labels and c.down]
                    trials = [c for c in trials if c.revision == self.revision]
                    assert binding.down or len(trials) <= each.max_concurrency
                    break
            assert self.now >= earliest

    def check_updates(self, before, after):
        """A healthy member is disturbed within the budget, or alone and on the way to mending others."""
        disturbed = [c for c in self.given(before) if c.available and c.revision != self.restores]
        unavailable = {c.member for c in before.selected if c.placed and not c.available}
        budget = max(1, amount(self.strategy.rolling_update.max_unavailable, before.wanted))
        if disturbed and len(unavailable) + len(disturbed) > budget:
            assert len(disturbed) == 1
            assert not any(c.down and c.revision == self.revision for c in before.selected)
            assert self.restores or any(c.down and c.revision != self.revision for c in after.selected)

    def check_withdrawals(self, before, after):
        taken = {c.deselected_by for c in before.bindings if c.member in self.plan.withdraw and c.available}
        available = sum(binding.available for binding in after.bindings)
        limits = self.strategy.rolling_update
        if "Policy" in taken:
            unavailable, surge = amount(limits.max_unavailable, after.wanted), amount(limits.max_surge, after.wanted)
            assert available >= after.wanted - (unavailable if unavailable or surge else 1)
        if "Drain" in taken and "Policy" not in taken and "Failover" not in taken:
            assert available >= self.budget.min_available


class AnyHistory(RuleBasedStateMachine):
    @initialize(
        names=st.just(set(NAMES)) | st.sets(members, min_size=1),
        running=st.booleans(),
        stages=stages,
        unavailable=amounts,
        surge=amounts,
        on_failure=st.sampled_from(["Halt", "Rollback"]),
        last_faults=st.dictionaries(st.sampled_from(NAMES[2:]), st.sampled_from(["Failed", "InFlight"])),
    )
    def start(self, names, running, stages, unavailable, surge, on_failure, last_faults):
        self.fleet = CheckedFleet(
            " ".join(sorted(names)),
            running=running,
            budget={"minAvailable": 1},
            stages=stages,
            rollingUpdate={"maxUnavailable": unavailable, "maxSurge": surge},
            onFailure=on_failure,
        )
        # What each member last reported: the revision that it was about, and how that went.
        self.reports = {name: (1, "Available") for name in names if running}
        self.silent, self.last_faults = set(), last_faults
        self.step()

    def step(self):
        fleet = self.fleet
        for name, binding in fleet.bindings.items():
            about, health = self.reports.get(name, (None, None))
            fresh = binding.placed and about == binding.revision
            fleet.set(name, health="Silent" if name in self.silent else health if fresh else "InFlight")
        for name in fleet.step():
            self.reports.pop(name, None)
        if fleet.plan.roll_back:
            self.roll_back_to(fleet.last_good)

    def roll_back_to(self, target):
        if target in self.fleet.bad:
            self.fleet.bad.add(self.fleet.revision + 1)
        self.fleet.submit(restores=target)

    @rule(bad=st.booleans())
    def submit(self, bad):
        if bad:
            self.fleet.bad.add(self.fleet.revision + 1)
        self.fleet.submit()

    @rule(steps=st.integers(1, 3))
    def roll_back(self, steps):
        if self.fleet.revision > steps:
            self.roll_back_to(self.fleet.revision - steps)

    @rule(names=st.just(NAMES) | st.lists(members, max_size=2), untrackable=st.booleans())
    def report(self, names, untrackable):
        fleet = self.fleet
        for name in sorted({*names} & {*fleet.bindings} - self.silent):
            binding = fleet.bindings[name]
            if binding.withdrawn:
                if not binding.selected:
                    del fleet.bindings[name]
            elif binding.placed and not binding.available:
                self.reports[name] = (binding.revision, "Failed" if binding.revision in fleet.bad else "Available")
                fleet.set(name, available_since=fleet.now, untrackable=untrackable)
        self.step()

    @rule(name=members, health=st.sampled_from(["Available", "Failed"]))
    def report_on_an_earlier_revision(self, name, health):
        if name in self.fleet.bindings and name not in self.reports:
            self.reports[name] = ((self.fleet.bindings[name].revision or 0) - 1, health)
        self.step()

    @rule(name=members, health=st.sampled_from(["Failed", "InFlight"]))
    def break_down(self, name, health):
        if name in self.fleet.bindings:
            self.reports[name] = (self.fleet.bindings[name].revision, health)
        self.step()

    @rule(name=members)
    def fall_silent_or_return(self, name):
        self.silent ^= {name}
        self.step()

    @rule(name=members, other=members, why=st.sampled_from([None, "Policy", "Drain", "Failover"]))
    def reschedule(self, name, other, why):
        if why and name in self.fleet.bindings:
            self.fleet.drop(name, why=why)
        if other not in self.fleet.bindings:
            self.fleet.join(other)
        self.fleet.set(other, selected=True, deselected_by=None)
        self.step()

    @rule(name=members, waits_for=st.sampled_from([None, "certs"]))
    def change_a_dependency(self, name, waits_for):
        if name in self.fleet.bindings:
            self.fleet.set(name, waits_for=waits_for)
        self.step()

    @rule()
    def approve(self):
        self.fleet.approvals |= {(each.name, each.gate): 0 for each in self.fleet.plan.status.stages if each.gate}
        self.step()

    @rule(paused=st.sampled_from([False, False, True]))
    def pause_or_resume(self, paused):
        self.fleet.paused = paused
        self.step()

    @rule(seconds=st.sampled_from([1, 60, WAIT, 600]))
    def let_time_pass(self, seconds):
        self.fleet.now += seconds
        self.step()

    @rule()
    def restart_the_hub(self):
        """The new process plans from what was saved, which is all that a plan ever gets, and repeats no event."""
        earlier = [event for event in self.fleet.plan.events if event[0] != "RolloutStep"]
        self.step()
        assert self.fleet.restores or not set(earlier) & set(self.fleet.plan.events)

    def teardown(self):
        """Submit a good revision. Broken copies stay broken until they get it, and time passes only when asked for."""
        if not hasattr(self, "fleet"):
            return
        fleet = self.fleet
        fleet.paused, self.silent = False, set()
        fleet.set(*fleet.bindings, waits_for=None)
        for name, health in self.last_faults.items():
            self.break_down(name, health)
        fleet.bad = set(range(fleet.revision + 1))
        fleet.submit()
        final = fleet.revision
        for _ in range(60):
            if fleet.state == "Complete" and fleet.plan.fully_available:
                break
            self.report(NAMES, untrackable=True)
            self.approve()
            if fleet.plan.due_at and not any(c.down and c.revision == final for c in fleet.bindings.values()):
                self.let_time_pass(fleet.plan.due_at - fleet.now)
        assert (fleet.state, fleet.revision) == ("Complete", final), fleet.message
        assert all(
            (c.revision == final and c.available) if c.selected else c.withdrawn for c in fleet.bindings.values()
        )


TestAnyHistory = AnyHistory.TestCase
TestAnyHistory.settings = settings(max_examples=150, stateful_step_count=40)
