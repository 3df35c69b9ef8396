from itertools import groupby

import pytest

from fleet_api.protocol import ConditionReport, WorkResource
from fleet_api.spec.strategy import ApplyStrategy
from member_agent.apply import managers
from member_agent.apply.applier import APPLIED
from member_agent.apply.marker import DIGEST
from member_agent.apply.result import KnownObject, ObjectResult
from member_agent.cluster.watch import Change
from member_agent.health.readiness import Health
from member_agent.reconcile.pacing import Pacing, RateLimit
from member_agent.reconcile.resource_state import NEVER, ResourceState


def test_a_retry_runs_a_failed_job_again_even_while_jobs_cannot_be_listed():
    job = WorkResource(id=1, group="batch", kind="Job", name="migrate", digest="a", last_applied="a", fingerprint="f")
    state = ResourceState.of(job)
    failed = Health(ConditionReport(status="False", reason="JobFailed"))
    state.set_result(ObjectResult(APPLIED, state.known, health=failed), now=1)
    assert state.set_list_error(ConditionReport(status="Unknown", reason="ListFailed"))
    state.update(job, options_changed=False, retried=True)
    assert (state.rerun, state.due) == (True, 0)


def _placed(version="10"):
    state = ResourceState.of(WorkResource(id=1, kind="ConfigMap", namespace="shop", name="settings", digest="a"))
    state.set_result(ObjectResult(APPLIED, KnownObject("uid", "Created", "a", "f0"), version=version), now=1)
    return state


@pytest.mark.parametrize(("version", "read"), [("9", False), ("10", False), ("11", True), ("opaque", True)])
def test_only_an_event_after_the_agents_own_write_leads_to_a_read(version, read):
    state = _placed()
    state.change = Change({"uid": "uid", "resourceVersion": version}, deleted=False)
    state.weigh_change(ApplyStrategy(), RateLimit(), now=2)
    assert (state.due == 2) == read


@pytest.mark.parametrize("rivals", [{"tuner"}, {"kubectl-patch"}, set()])
def test_a_writer_that_never_stops_costs_two_repairs_a_minute_and_one_report(rivals):
    state, now, times, shown = _placed(), 100, [], []
    for version in range(11, 200, 2):
        state.change = Change({"uid": "uid", "resourceVersion": str(version)}, deleted=True)
        state.weigh_change(ApplyStrategy(), RateLimit(), now)
        times.append(now := state.due)
        known = KnownObject("uid", "Created", "a", "f0")
        state.set_result(ObjectResult(APPLIED, known, version=str(version + 1), overruled=frozenset(rivals)), now)
        shown += [state.unsent_report().applied]
    assert times[-1] - times[-3] == 60
    assert [condition.reason for condition, _ in groupby(shown)] == ["Applied", "Contested"]
    assert state.unsent_report().fingerprint is None

    state.set_result(ObjectResult(APPLIED, known, version="200"), state.due)
    assert state.unsent_report().applied == APPLIED and state.due == NEVER


def _managed(**by_manager):
    entries = [{"manager": name, "operation": "Apply", "fieldsV1": fields} for name, fields in by_manager.items()]
    return {"uid": "uid", "resourceVersion": "900", "managedFields": entries}


OURS = {"f:metadata": {"f:annotations": {f"f:{DIGEST}": {}}}, "f:spec": {"f:replicas": {}}}


def _contested(*rivals):
    """After a repair against each of the rivals, a second apart. The last is at 100."""
    state, known = (
        _placed(),
        KnownObject("uid", "Created", "a", managers.fingerprint(_managed(fleethub=OURS), owning=True)),
    )
    for now, names in enumerate(rivals, 101 - len(rivals)):
        state.set_result(ObjectResult(APPLIED, known, version="20", overruled=frozenset(names)), now)
    assert state.failure == "Contested"
    return state


@pytest.mark.parametrize(("ours", "due"), [(OURS, 110), ({**OURS, "f:spec": {}}, 130)])
def test_a_new_status_does_not_put_off_the_end_of_a_contest_but_an_edit_does(ours, due):
    state = _contested(*[{"tuner"}] * 12)
    state.change = Change(_managed(fleethub=ours, controller={"f:status": {}}), deleted=False)
    state.weigh_change(ApplyStrategy(), RateLimit(), now=101)
    assert state.due == due


def test_a_contest_names_the_writer_of_now_and_is_forgotten_in_time():
    state = _contested({"kubectl-patch"}, *[()] * 12)
    assert "something deletes it" in state.unsent_report().applied.message
    state.set_result(ObjectResult(APPLIED, state.known, overruled=frozenset()), now=3600)
    assert state.failure is None


def test_writers_that_take_turns_are_one_cause():
    turns = [{"tuner"}, (), {"scaler"}] * 5
    causes = {_contested(*turns[:count]).unsent_report().applied.cause for count in range(12, 16)}
    assert causes == {"scaler, tuner"}


def test_only_a_manager_that_lost_fields_outside_the_status_was_overruled():
    replicas, label = {"f:spec": {"f:replicas": {}}}, {"f:metadata": {"f:labels": {"f:a": {}}}}
    before = _managed(tuner=replicas | label, controller={"f:status": {"f:ready": {}}}, labeller={}, gone=replicas)
    after = _managed(tuner=label, controller={"f:status": {}}, labeller=label, fleethub=OURS)
    assert managers.overruled(before, after) == {"tuner", "gone"}


def test_repairs_that_hold_for_a_while_are_never_a_contest():
    state = _placed()
    for now in range(100, 1000, 11):
        state.set_result(ObjectResult(APPLIED, state.known, overruled=frozenset({"tuner"})), now)
        assert state.failure is None


def test_many_objects_with_a_busy_status_share_one_budget_and_a_quiet_one_does_not_wait():
    busy, due, reads = RateLimit(), dict.fromkeys(range(300), NEVER), 0
    pacings = [Pacing() for _ in due]
    for now in (tick / 5 for tick in range(500)):
        for index, pacing in enumerate(pacings):
            if due[index] <= now:
                due[index], reads = NEVER, reads + (now >= 40)
            due[index] = pacing.after_status(due[index], now, busy, progressing=False)
    assert 0 < reads <= 60 * 30
    assert Pacing().after_status(NEVER, 100, busy, progressing=False) < 100.5
